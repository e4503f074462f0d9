// The table of the current place's nodes.
const PAGE = 100, UNCOUNTED = "uncounted", OF_OPERATOR = "operator:";
const table = { column: null, descending: true, shown: PAGE };
const shapesOf = node => node.outputs.filter(Boolean).map(value => value.shape).join(" ");
const COLUMNS = [
  { title: "#", style: "number index", text: node => grouped(node.index), key: node => node.index, rising: true },
  { title: "Name", style: "name", text: node => node.name },
  { title: "Operator", style: "operator", text: node => node.type },
  { title: "Output", style: "output", text: shapesOf },
  ...COST_COLUMNS,
  { title: "Output bytes", style: "number bytes", text: node => (node.bytes === null ? "?" : byteSize(node.bytes)), key: node => node.bytes ?? -1 },
];
const collator = new Intl.Collator("en", { numeric: true });

function startTable() {
  table.column = COLUMNS.find(column => column.metric && column.metric === state.metric) ?? COLUMNS[0];
  table.descending = !table.column.rising;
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
  byId("only").append(new Option("All nodes", ""));
  if (root.partial) byId("only").append(new Option("Uncounted nodes", UNCOUNTED));
  for (const type of [...new Set(nodes.map(node => node.type))].sort(collator.compare)) {
    byId("only").append(new Option(type, OF_OPERATOR + type));
  }
  byId("filter").oninput = byId("only").onchange = () => drawTable();
  byId("more").onclick = () => {
    const first = table.shown;
    drawTable(table.shown * 4);
    byId("nodes").tBodies[0].rows[first]?.querySelector("button").focus({ preventScroll: true });
  };
}

function clearFilters() {
  byId("filter").value = byId("only").value = "";
}

function listNodes(kind) {
  clearFilters();
  byId("only").value = kind;
  drawTable();
  byId("table").scrollIntoView();
  byId("only").focus({ preventScroll: true });
}

function filteredNodes() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean), kind = byId("only").value;
  return [...nodesOf(state.place)].filter(node => {
    if (kind && kind !== OF_OPERATOR + node.type && !(kind === UNCOUNTED && node.partial)) return false;
    if (!words.length) return true;
    node.words ??= [node.name, node.type, node.module, shapesOf(node), node.partial ? UNCOUNTED : ""].join(" ").toLowerCase();
    return words.every(word => node.words.includes(word));
  });
}

function nodeRow(node) {
  const row = element("tr", "", node === state.node ? "selected" : "");
  for (const column of COLUMNS) {
    if (column.title !== "Name") {
      row.append(column.key ? element("td", column.text(node), column.style) : breakable("td", column.text(node), column.style));
      continue;
    }
    const cell = row.appendChild(element("td", "", column.style));
    cell.append(link(node.name, () => reveal(node, state.place)), node.partial ? " *" : "");
    if (!node.name.includes(node.module)) cell.append(breakable("div", node.module, "faint"));
  }
  return row;
}

// Only a page of rows is in the document, which keeps a graph of any size quick.
function drawTable(shown = PAGE) {
  const { key, text } = table.column, sign = table.descending ? -1 : 1;
  const compare = key ? (a, b) => key(a) - key(b) : (a, b) => collator.compare(text(a), text(b));
  const rows = filteredNodes().sort((a, b) => sign * compare(a, b) || a.index - b.index);
  const page = rows.slice(0, shown);
  // The selected node is always to be seen, ahead of the others if its own row is further down.
  if (rows.indexOf(state.node) >= shown) page.unshift(state.node);

  table.shown = shown;
  for (const column of COLUMNS) column.header.removeAttribute("aria-sort");
  table.column.header.setAttribute("aria-sort", table.descending ? "descending" : "ascending");
  const body = element("tbody");
  for (const node of page) body.append(nodeRow(node));
  byId("nodes").tBodies[0].replaceWith(body);
  const within = state.place === root ? "" : " in " + trailOf(state.place).slice(1).map(place => place.name).join(" / ");
  const count = byId("node-count");
  count.textContent = grouped(page.length) + " of " + grouped(rows.length) + within;
  if (within) count.append(" · ", link("whole model", widenTable));
  byId("more").hidden = rows.length <= shown;
}

// The same search in the whole model.
function widenTable() {
  const filter = byId("filter").value, kind = byId("only").value;
  go(root);
  byId("filter").value = filter;
  byId("only").value = kind;
  drawTable();
  byId("filter").focus({ preventScroll: true });
}
