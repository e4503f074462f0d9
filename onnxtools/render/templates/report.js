// Names come from the model, so they reach the page only as textContent or as a title.
const data = JSON.parse(document.getElementById("data").textContent);
const nodes = data.nodes.map(([name, type, module, shape, macs, share, parameters, bytes, live, ms], index) => (
  { index, name, type, module, shape, macs, share, parameters, bytes, live, ms }
));
const root = { name: "model", children: data.modules, nodes: [] };
const timed = "latency" in data;
const METRICS = [...(timed ? [["by-time", "ms"]] : []), ["by-macs", "share"], ["by-parameters", "parameters"]];
const state = { trail: [root], metric: timed ? "ms" : nodes.some(node => node.share) ? "share" : "parameters" };

const byId = id => document.getElementById(id);
const grouped = count => count.toLocaleString("en-US");
const percent = share => (!share ? "" : share < 0.001 ? "<0.1%" : (share * 100).toFixed(1) + "%");
const msText = ms => (ms ? ms.toLocaleString("en-US", { maximumSignificantDigits: 3 }) + " ms" : "");

function element(tag, text, className) {
  const made = document.createElement(tag);
  if (text) made.textContent = text;
  if (className) made.className = className;
  return made;
}

function byteSize(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 5);
  return power ? (count / 1024 ** power).toFixed(1) + " " + "KMGTP"[power - 1] + "iB" : count + " B";
}

function nodesOf(module) {
  return module.children.length ? module.children.flatMap(nodesOf) : module.nodes.map(index => nodes[index]);
}

function enter(trail) {
  state.trail = trail;
  drawTreemap();
  drawTable();
}

function start() {
  for (const [id, metric] of METRICS) {
    byId(id).onclick = () => { state.metric = metric; drawTreemap(); };
  }
  startTable();
  enter(state.trail);
  drawMemory();
  new ResizeObserver(() => { drawTreemap(); drawMemory(); }).observe(byId("treemap"));
}
