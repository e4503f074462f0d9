// The data, and where the reader is. Names come from the model, so they reach the page only as text nodes or titles.
const data = JSON.parse(document.getElementById("data").textContent);
const { texts, places } = data;
const values = data.values.map(([name, type, shape, formula, role]) => (
  { name, type: texts[type], shape: texts[shape], formula: texts[formula], role: texts[role], readers: [] }
));
const nodes = data.nodes.map((row, index) => {
  const [name, type, module, inputs, outputs, attributes, macs, formula, share, reason, parameters, bytes, live, ms] = row;
  const node = {
    index, name, type: texts[type], module: texts[module], attributes, macs, formula: texts[formula], share: texts[share],
    reason: texts[reason], partial: reason > 0, parameters, bytes, live, ms,
    inputs: inputs.map(at => values[at]), outputs: outputs.map(at => values[at]),
  };
  for (const value of new Set(node.inputs)) value?.readers.push(node);
  for (const value of node.outputs) if (value) value.producer = node;
  return node;
});
places.forEach((place, index) => {
  place.index = index;
  place.parent = places[place.parent];
  place.children = place.children.map(at => places[at]);
  place.nodes = place.nodes.map(at => nodes[at]);
  // A module comes before the runs that share its nodes.
  for (const node of place.nodes) node.place ??= place;
});
const root = places[0];
const timed = data.latency !== null;
const METRICS = [["ms", "Time"], ["macs", "MACs"], ["parameters", "Parameters"]].filter(([key]) => root[key] > 0);
// MACs that are only partly counted would point the wrong way.
const firstMetric = METRICS.find(([key]) => key !== "macs" || data.coverage === "all") ?? METRICS[0];
const state = { place: null, node: null, metric: firstMetric?.[0] };

const byId = id => document.getElementById(id);

function element(tag, text, className) {
  const made = document.createElement(tag);
  if (text) made.textContent = text;
  if (className) made.className = className;
  return made;
}

function shape(parent, tag, attributes, text) {
  const made = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  if (text) made.textContent = text;
  return made;
}

// A long name breaks after a slash or a dot, and a piece that is still long between its words.
function breakable(tag, name, className) {
  const made = element(tag, "", className);
  for (const piece of name.split(/(?<=[\/*])|(?<=\.)(?!\d)/)) {
    for (const word of piece.length > 24 ? piece.split(/(?<=_)|(?<=[a-z])(?=[A-Z])/) : [piece]) made.append(word, element("wbr"));
  }
  return made;
}

function link(name, action) {
  const made = breakable("button", name, "link");
  made.onclick = action;
  return made;
}

function nodesOf(place) {
  return place.all ??= new Set([...place.nodes, ...place.children.flatMap(child => [...nodesOf(child)])]);
}

const trailOf = place => (place.parent ? [...trailOf(place.parent), place] : [place]);

// The place whose picture gives a node a box of its own, or else the innermost one that has the node.
function homeOf(node) {
  const boxOf = place => boxesOf(place).find(box => box.holds(node));
  if (boxOf(state.place)?.kind === "node") return state.place;
  let place = node.place;
  if (place.path === "(other)" && boxOf(place.parent)?.kind === "node") return place.parent;
  while (boxOf(place)?.kind === "group") place = boxOf(place).place;
  return place;
}

// Each place is a step in the browser's history, so Back returns to the module before.
function go(place, node = null) {
  const address = "#" + place.index + (node ? "/" + node.index : "");
  try {
    history[place === state.place ? "replaceState" : "pushState"](null, "", address);
  } catch {
    // A page in a notebook's frame has no address of its own.
  }
  show(place, node);
}

function followAddress() {
  const [, place, node] = location.hash.match(/^#(\d+)(?:\/(\d+))?$/) ?? [];
  show(places[place] ?? root, nodes[node] ?? null);
}

// For a node that is chosen far from the picture.
function reveal(node, place = homeOf(node)) {
  go(place, node);
  byId("explorer").scrollIntoView({ block: "nearest" });
  byId("details").focus();
}

function select(node) {
  go(state.place, node);
  byId("details").scrollIntoView({ block: "nearest" });
}

function show(place, node) {
  const moved = place !== state.place, focused = document.activeElement;
  Object.assign(state, { place, node });
  if (moved) {
    drawTrail();
    drawTreemap();
    drawPicture();
    clearFilters();
  }
  markTile();
  markBox();
  drawDetails();
  drawTable(moved ? PAGE : table.shown);
  if (focused.isConnected) return;
  // What had the focus was drawn anew, so the focus goes to what it led to.
  const heir = moved && !node ? byId("trail").lastChild : byId("details");
  heir.focus({ preventScroll: true });
}

function drawTrail() {
  const place = state.place, count = nodesOf(place).size;
  byId("trail").replaceChildren(...trailOf(place).map(step => link(step.name, () => go(step))));
  byId("trail").lastChild.setAttribute("aria-current", "location");
  byId("figures").textContent = figuresOf(place).map(figure => figure + " ·").join(" ");
  byId("to-table").textContent = plural(count, "node") + ", listed below ↓";
}

function chooseMetric(metric) {
  state.metric = metric;
  for (const button of byId("metrics").children) button.setAttribute("aria-pressed", button.value === metric);
}

function start() {
  for (const [key, title] of METRICS) {
    const button = byId("metrics").appendChild(element("button", title));
    Object.assign(button, { id: "by-" + title.toLowerCase(), value: key });
    button.onclick = () => {
      chooseMetric(key);
      drawTreemap();
      paintPicture();
      drawDetails();
    };
  }
  chooseMetric(state.metric);
  byId("metrics").hidden = byId("treemap").hidden = !METRICS.length;
  byId("picture-pane").hidden = !data.graphviz;
  byId("no-graphviz").hidden = data.graphviz;
  byId("to-table").onclick = () => listNodes("");
  for (const button of document.querySelectorAll("[data-node]")) button.onclick = () => reveal(nodes[button.dataset.node]);
  for (const button of document.querySelectorAll("[data-operator], [data-uncounted]")) {
    button.onclick = () => {
      go(root);
      listNodes("operator" in button.dataset ? OF_OPERATOR + button.dataset.operator : UNCOUNTED);
    };
  }
  startTable();
  startPicture();
  followAddress();
  addEventListener("popstate", followAddress);
  drawMemory();
  let width = byId("explorer").clientWidth;
  addEventListener("resize", () => {
    if (width === byId("explorer").clientWidth) return;
    width = byId("explorer").clientWidth;
    drawTreemap();
    fitPicture();
    drawMemory();
  });
}
