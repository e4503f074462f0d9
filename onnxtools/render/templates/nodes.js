const PAGE = 100;
const table = { column: null, descending: true, shown: PAGE };
const bytesText = bytes => (bytes === null ? "?" : typeof bytes === "number" ? grouped(bytes) : bytes);
const COLUMNS = [
  { title: "#", style: "number", text: node => grouped(node.index), key: node => node.index, rising: true },
  { title: "Name", style: "name", text: node => node.name },
  { title: "Operator", text: node => node.type },
  { title: "Module", style: "name", text: node => node.module },
  { title: "Output", style: "name", text: node => node.shape },
  ...(timed ? [{ title: "Time", style: "number", text: node => msText(node.ms), key: node => node.ms }] : []),
  { title: "MACs", style: "number", text: node => node.macs, key: node => node.share },
  { title: "Share", style: "number", text: node => percent(node.share), key: node => node.share },
  { title: "Parameters", style: "number", text: node => grouped(node.parameters), key: node => node.parameters },
  { title: "Output bytes", style: "number", text: node => bytesText(node.bytes), key: node => Number(node.bytes) || 0 },
];
const collator = new Intl.Collator("en", { numeric: true });

function startTable() {
  table.column = COLUMNS.find(column => column.title === { ms: "Time", share: "MACs", parameters: "Parameters" }[state.metric]);
  for (const column of COLUMNS) {
    column.header = element("th", "", column.style);
    column.header.append(element("button", column.title));
    column.header.onclick = () => {
      table.descending = table.column === column ? !table.descending : Boolean(column.key) && !column.rising;
      table.column = column;
      drawTable();
    };
    byId("nodes").tHead.rows[0].append(column.header);
  }
  byId("filter").oninput = () => drawTable();
  byId("more").onclick = () => drawTable(table.shown * 4);
}

function showNode(node) {
  byId("filter").value = node.name;
  drawTable();
  byId("filter").scrollIntoView();
}

// A long name breaks after a slash.
function cell(text, style) {
  const made = element("td", "", style);
  for (const piece of text.split(/(?<=\/)/)) made.append(piece, element("wbr"));
  return made;
}

// Only a page of rows is in the document, which keeps a graph of any size quick.
function drawTable(shown = PAGE) {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const { key, text } = table.column, sign = table.descending ? -1 : 1;
  const compare = key ? (a, b) => key(a) - key(b) : (a, b) => collator.compare(text(a), text(b));
  const rows = nodesOf(state.trail.at(-1)).filter(node => {
    node.words ??= [node.name, node.type, node.module, node.shape].join(" ").toLowerCase();
    return words.every(word => node.words.includes(word));
  }).sort((a, b) => sign * compare(a, b) || a.index - b.index);

  table.shown = shown;
  for (const column of COLUMNS) column.header.removeAttribute("aria-sort");
  table.column.header.setAttribute("aria-sort", table.descending ? "descending" : "ascending");
  const body = element("tbody");
  for (const node of rows.slice(0, shown)) {
    body.insertRow().append(...COLUMNS.map(column => cell(column.text(node), column.style)));
  }
  byId("nodes").tBodies[0].replaceWith(body);
  const within = state.trail.length > 1 ? " in " + state.trail.slice(1).map(module => module.name).join(" / ") : "";
  byId("node-count").textContent = grouped(Math.min(shown, rows.length)) + " of " + grouped(rows.length) + within;
  byId("more").hidden = rows.length <= shown;
}
