// Where the reader is: a place, and in it a selected node or some values. The address and the history keep both.
const METRICS = [["ms", "Time"], ["macs", "MACs"], ["parameters", "Parameters"]].filter(([key]) => root[key] > 0);
// MACs that are only partly counted would point the wrong way.
const firstMetric = METRICS.find(([key]) => key !== "macs" || data.coverage === "all") ?? METRICS[0];
const state = { place: null, node: null, values: [], metric: firstMetric?.[0] };

// The place whose picture gives a node a box of its own, or else the innermost one that has the node.
function homeOf(node) {
  const boxOf = place => boxesOf(place).find(box => box.holds(node));
  if (boxOf(state.place)?.kind === "node") return state.place;
  let place = node.place;
  if (place.path === "(other)" && boxOf(place.parent)?.kind === "node") return place.parent;
  while (boxOf(place)?.kind === "group") place = boxOf(place).place;
  return place;
}

function writeHistory(method, address) {
  try {
    history[method](searchState(), "", address);
  } catch {
    // A page in a notebook's frame has no address of its own.
  }
}

const rememberSearch = () => writeHistory("replaceState", undefined);

// Another place is a step in the history, and so is a link that the reader follows.
function go(place, { node = null, values = [], isStep = place !== state.place } = {}) {
  const selected = node ? "/" + node.index : values.length ? "/v" + values.map(value => value.index).join(",") : "";
  show(place, node, values);
  writeHistory(isStep ? "pushState" : "replaceState", "#" + place.index + selected);
}

function followAddress() {
  const [, place, node, chosen] = location.hash.match(/^#(\d+)(?:\/(\d+)|\/v([\d,]+))?$/) ?? [];
  show(places[place] ?? root, nodes[node] ?? null, chosen?.split(",").flatMap(at => values[at] ?? []) ?? []);
  if (history.state) restoreSearch(history.state);
}

// The details take the focus, so that the keyboard reaches them at once.
function showDetails(place, selection) {
  go(place, selection);
  byId("details").focus({ preventScroll: true });
  byId("details").scrollIntoView({ block: "nearest" });
}

const select = node => showDetails(state.place, { node });
const follow = node => showDetails(homeOf(node), { node, isStep: true });
const openValues = values => showDetails(state.place, { values, isStep: true });

// A module or a function call is entered, and any other node is selected.
function enter(item) {
  if (item.children || item.body) go(item.body ?? item);
  else select(item);
}

// For a node that is chosen far from the picture.
function reveal(node, place = homeOf(node)) {
  byId("explorer").scrollIntoView({ block: "nearest" });
  showDetails(place, { node });
}

function closeDetails() {
  const box = byId("picture").querySelector(".selected");
  go(state.place);
  box?.focus();
}

function show(place, node, values) {
  const moved = place !== state.place, focused = document.activeElement;
  Object.assign(state, { place, node, values });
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
  const place = state.place, count = nodesOf(place).size, call = place.call;
  byId("trail").replaceChildren(...trailOf(place).map(step => link(step.name, () => go(step))));
  byId("trail").lastChild.setAttribute("aria-current", "location");
  byId("figures").textContent = figuresOf(place).map(figure => figure + " ·").join(" ");
  if (call) byId("figures").prepend("The function's body, as called by ", link(call.name, () => follow(call)), " · ");
  byId("to-table").textContent = plural(count, "node") + ", listed below ↓";
}

function chooseMetric(metric) {
  state.metric = metric;
  for (const button of byId("metrics").children) button.setAttribute("aria-pressed", button.value === metric);
}

function startMetrics() {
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
}

function startLinks() {
  byId("to-table").onclick = () => listNodes("");
  for (const button of document.querySelectorAll("[data-node]")) button.onclick = () => reveal(nodes[button.dataset.node]);
  for (const button of document.querySelectorAll("[data-operator], [data-uncounted]")) {
    button.onclick = () => {
      go(root);
      listNodes("operator" in button.dataset ? OF_OPERATOR + button.dataset.operator : UNCOUNTED);
    };
  }
  byId("details").onkeydown = event => {
    if (event.key === "Escape") closeDetails();
  };
  // The second click of a double click would land on whatever the first one drew.
  const skipSecondClick = event => {
    if (event.detail > 1 && !event.target.closest("#zoom")) event.stopPropagation();
  };
  document.querySelector(".panes").addEventListener("click", skipSecondClick, { capture: true });
}

function start() {
  byId("picture-pane").hidden = !data.graphviz;
  byId("no-graphviz").hidden = data.graphviz;
  startMetrics();
  startLinks();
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
    showFirstBox();
    drawMemory();
  });
}
