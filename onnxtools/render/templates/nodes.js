// The table of the current place's nodes.
const PAGE = 100, MOST_FOUND_VALUES = 8;
const table = { column: null, descending: true, shown: PAGE };
const LISTED_TIME = { text: node => msText(listedMs(node)), key: listedMs };
const COLUMNS = [
  { title: "#", style: "number index", text: node => grouped(node.index), key: node => node.index, rising: true },
  { title: "Name", style: "name", text: node => node.name, fill: fillName },
  { title: "Operator", style: "operator", text: node => node.type, remark: kernelText },
  { title: "Output", style: "output", text: shapesOf },
  ...COST_COLUMNS.map(column => (column.metric === "ms" ? { ...column, ...LISTED_TIME } : column)),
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
  for (const type of [...new Set(nodes.flatMap(operatorsOf))].sort(collator.compare)) {
    byId("only").append(new Option(type, OF_OPERATOR + type));
  }
  byId("filter").oninput = byId("only").onchange = () => {
    drawTable();
    rememberSearch();
  };
  byId("more").onclick = () => {
    const first = table.shown;
    drawTable(table.shown * 4);
    byId("nodes").tBodies[0].rows[first]?.querySelector("button").focus({ preventScroll: true });
  };
}

function listNodes(kind) {
  restoreSearch({ filter: "", kind });
  rememberSearch();
  byId("table").scrollIntoView();
  byId("only").focus({ preventScroll: true });
}

function fillName(cell, node) {
  const isHere = nodesOf(state.place).has(node);
  cell.append(link(node.name, () => reveal(node, isHere ? state.place : homeOf(node))), node.partial ? " *" : "");
  if (!isHere) cell.append(breakable("div", "in the call " + callOf(node.place).name, "faint"));
  else if (!node.name.includes(node.module)) cell.append(breakable("div", node.module, "faint"));
}

function nodeRow(node) {
  const row = element("tr", "", node === state.node ? "selected" : "");
  for (const column of COLUMNS) {
    const make = column.key ? element : breakable;
    const cell = row.appendChild(make("td", column.fill ? "" : column.text(node), column.style));
    column.fill?.(cell, node);
    if (column.remark?.(node)) cell.append(breakable("div", column.remark(node), "faint"));
  }
  return row;
}

function drawFoundValues(found) {
  const line = byId("found-values");
  line.hidden = !found.length;
  line.replaceChildren("The table has the nodes that make or read " + plural(found.length, "value") + ": ");
  for (const value of found.slice(0, MOST_FOUND_VALUES)) line.append(link(value.name, () => openValues([value])), " ");
  if (found.length > MOST_FOUND_VALUES) line.append("and " + grouped(found.length - MOST_FOUND_VALUES) + " more");
}

function drawCount(shown, rows) {
  const within = state.place === root ? "" : " in " + trailOf(state.place).slice(1).map(place => place.name).join(" / ");
  const ms = listedOperator() === null ? 0 : rows.reduce((total, node) => total + listedMs(node), 0);
  const count = byId("node-count");
  count.textContent = grouped(shown) + " of " + grouped(rows.length) + within;
  if (ms) count.append(" · " + msText(ms) + " as " + listedOperator());
  if (within) count.append(" · ", link("whole model", widenTable));
}

// Only a page of rows is in the document, which keeps a graph of any size quick.
function drawTable(shown = PAGE) {
  const { key, text } = table.column, sign = table.descending ? -1 : 1, found = search();
  const compare = key ? (a, b) => key(a) - key(b) : (a, b) => collator.compare(text(a), text(b));
  const rows = found.nodes.sort((a, b) => sign * compare(a, b) || a.index - b.index);
  const page = rows.slice(0, shown);
  // A selected node whose row is further down follows the page, so the order holds.
  if (rows.indexOf(state.node) >= shown) page.push(state.node);

  table.shown = shown;
  for (const column of COLUMNS) column.header.removeAttribute("aria-sort");
  table.column.header.setAttribute("aria-sort", table.descending ? "descending" : "ascending");
  const body = element("tbody");
  for (const node of page) body.append(nodeRow(node));
  byId("nodes").tBodies[0].replaceWith(body);
  drawFoundValues(found.values);
  drawCount(page.length, rows);
  byId("more").hidden = rows.length <= shown;
}

// The same search in the whole model.
function widenTable() {
  const kept = searchState();
  go(root);
  restoreSearch(kept);
  rememberSearch();
  byId("filter").focus({ preventScroll: true });
}
