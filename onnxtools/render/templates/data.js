// The page's data as linked records. report_rows.py and report_data.py write it.
const data = JSON.parse(document.getElementById("data").textContent);
const { texts, places } = data;

const values = data.values.map(([name, type, shape, formula, role], index) => (
  { index, name, type: texts[type], shape: texts[shape], formula: texts[formula], role: texts[role], readers: [] }
));

const nodes = data.nodes.map((row, index) => {
  const [name, type, module, inputs, outputs, attributes, macs, formula, share, reason, parameters, bytes, live, rare] = row;
  const node = {
    index, name, attributes, macs, parameters, bytes, live,
    type: texts[type], module: texts[module], formula: texts[formula], reason: texts[reason], partial: reason > 0,
    inputs: inputs.map(at => values[at]), outputs: outputs.map(at => values[at]),
    unsized: rare?.unsized ?? 0, ifTaken: rare?.ifTaken, kernels: rare?.kernels ?? [], times: rare?.times ?? [],
  };
  node.share = node.ifTaken ? "not in total" : texts[share];
  node.ms = node.times.reduce((total, [, ms]) => total + ms, 0);
  for (const value of new Set(node.inputs)) value?.readers.push(node);
  for (const value of node.outputs) if (value) value.producer = node;
  return node;
});

// A value enters a subgraph or a function from the node that holds it, and is returned to that node.
data.values.forEach(([, , , , , giver, takers = []], index) => {
  values[index].producer ??= nodes[giver];
  values[index].readers.push(...takers.map(at => nodes[at]));
});

// The module that a node is listed in. "(other)" stands for the module around it.
const moduleOf = node => (node.place.path === "(other)" ? node.place.parent : node.place);

places.forEach((place, index) => {
  place.index = index;
  place.call = nodes[place.call];
  place.parent = place.call ? moduleOf(place.call) : places[place.parent];
  place.children = place.children.map(at => places[at]);
  place.nodes = place.nodes.map(at => nodes[at]);
  // A module comes before the runs that share its nodes.
  for (const node of place.nodes) node.place ??= place;
  if (place.call) place.call.body = place;
});
const root = places[0];
const timed = data.latency !== null;

function nodesOf(place) {
  return place.all ??= new Set([...place.nodes, ...place.children.flatMap(child => [...nodesOf(child)])]);
}

function nodesWithBodies(place) {
  return [...nodesOf(place)].flatMap(node => (node.body ? [node, ...nodesWithBodies(node.body)] : node));
}

const trailOf = place => (place.parent ? [...trailOf(place.parent), place] : [place]);
const callOf = place => trailOf(place).findLast(step => step.call)?.call;
