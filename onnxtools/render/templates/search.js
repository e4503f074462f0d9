// Which nodes and values the two controls above the table ask for.
const UNCOUNTED = "uncounted", OF_OPERATOR = "operator:";

const searchState = () => ({ filter: byId("filter").value, kind: byId("only").value });

function setSearch({ filter, kind }) {
  byId("filter").value = filter;
  byId("only").value = kind;
}

const clearFilters = () => setSearch({ filter: "", kind: "" });

function restoreSearch(search) {
  setSearch(search);
  drawTable();
}

function listedOperator() {
  const kind = byId("only").value;
  return kind.startsWith(OF_OPERATOR) ? kind.slice(OF_OPERATOR.length) : null;
}

// The operators that a node is listed under: its own, and in a profile those that count its time.
const operatorsOf = node => [node.type, ...node.times.map(([operator]) => operator)];

// Under one operator, a node has only the time that the table of operators counts there.
function listedMs(node) {
  const listed = listedOperator();
  return listed === null ? node.ms : node.times.find(([operator]) => operator === listed)?.[1] ?? 0;
}

const shapesOf = node => node.outputs.filter(Boolean).map(value => value.shape).join(" ");

function wordsOf(node) {
  const words = [node.name, node.type, ...node.kernels, node.module, shapesOf(node), node.partial ? UNCOUNTED : ""];
  return node.words ??= words.join(" ").toLowerCase();
}

// A value is often named after a node beside it. It is found if no such node is, or by its whole name.
function findValues(among, query, matches) {
  const touched = new Set(among.flatMap(node => [...node.inputs, ...node.outputs]));
  return values.filter(value => {
    const name = value.name.toLowerCase(), isHere = touched.has(value) || state.place === root;
    if (!isHere || !matches(name)) return false;
    return name === query || !neighboursOf(value).some(node => matches(wordsOf(node)));
  });
}

const neighboursOf = value => [value.producer, ...value.readers].filter(Boolean);

// A search also looks into the bodies of the functions that are called here.
function search() {
  const query = byId("filter").value.trim().toLowerCase(), kind = byId("only").value, operator = listedOperator();
  if (!query && !kind) return { nodes: [...nodesOf(state.place)], values: [] };
  const among = nodesWithBodies(state.place).filter(node => (
    operator === null ? !kind || node.partial : operatorsOf(node).includes(operator)
  ));
  if (!query) return { nodes: among, values: [] };
  const words = query.split(/\s+/), matches = text => words.every(word => text.includes(word));
  const found = findValues(among, query, matches), neighbours = new Set(found.flatMap(neighboursOf));
  return { nodes: among.filter(node => neighbours.has(node) || matches(wordsOf(node))), values: found };
}
