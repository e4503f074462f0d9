// The selected node or values, or else what the current place is made of.
const FEW_PARTS = 8, MOST_PARTS = 200, MOST_READERS = 8;

// The parts of a place, the largest first, each followed by its submodules down to `levels` more levels.
function partRows(place, levels, depth = 0) {
  const key = item => item[state.metric] ?? 0;
  const parts = depth ? place.children.filter(child => key(child) > 0.02 * key(state.place)) : [...place.children, ...place.nodes];
  parts.sort((a, b) => key(b) - key(a));
  return parts.flatMap(part => [[part, depth], ...(levels && part.children ? partRows(part, levels - 1, depth + 1) : [])]);
}

function partsTable(place) {
  let levels = 0;
  while (levels < 5 && partRows(place, levels).length < FEW_PARTS && partRows(place, levels + 1).length <= 3 * FEW_PARTS) levels++;
  const parts = partRows(place, levels);
  const made = element("table", "", "costs"), head = made.createTHead().insertRow(), body = made.createTBody();
  head.append(element("th", place.nodes.length ? "Node" : "Module", "name"));
  head.append(...COST_COLUMNS.map(column => element("th", column.title, column.style)));
  for (const [part, depth] of parts.slice(0, MOST_PARTS)) {
    const row = body.insertRow(), name = row.appendChild(element("td", "", "name"));
    name.style.paddingLeft = 8 + 14 * depth + "px";
    name.append(link(marked(part.name, part), () => enter(part)));
    row.append(...COST_COLUMNS.map(column => element("td", column.text(part), column.style)));
  }
  if (parts.length > MOST_PARTS) {
    const more = link("and " + grouped(parts.length - MOST_PARTS) + " more, in the table of nodes", () => listNodes(""));
    made.createCaption().append(more);
  }
  return parts.length ? made : element("p", "No node of the model belongs to this.", "faint");
}

const nodeLink = node => link(node.name, () => follow(node));

// A value with the node that it comes from, if `from` is set, and with its first `readers`.
function valueEntry(value, { from, readers }) {
  if (!value) return element("li", "omitted", "faint");
  const entry = element("li"), line = (...content) => entry.appendChild(element("div")).append(...content);
  entry.append(element("b", value.type), " ", breakable("span", value.name));
  if (value.formula) entry.append(breakable("div", value.formula, "faint"));
  if (value.role) entry.append(element("div", value.role, "faint"));
  if (from && value.producer && value.producer.type !== "Constant") line("from ", nodeLink(value.producer));
  for (const node of value.readers.slice(0, readers)) line("to ", nodeLink(node));
  const others = value.readers.length - readers;
  if (readers && others > 0) line(link("and " + grouped(others) + " more", () => openValues([value])));
  return entry;
}

function valueList(values, neighbours) {
  const made = element("ul", "", "values");
  for (const value of values) made.append(valueEntry(value, neighbours));
  return values.length ? made : "";
}

function macsFact(node) {
  if (node.ifTaken) return exact(node.ifTaken) + " if its branch runs. Not in the total, which counts the other branch.";
  return node.partial || !node.macs ? macsText(node) : withShare(exact(node.macs), node.share);
}

function liveFact(node) {
  if (node.unsized) return "at least " + exact(node.live) + ", without " + plural(node.unsized, "value") + " of unknown size";
  return node.live && exact(node.live);
}

function nodeFacts(node) {
  const facts = element("dl", "", "facts");
  const add = (label, ...content) => {
    if (!content.some(Boolean)) return;
    facts.append(breakable("dt", label));
    facts.appendChild(element("dd")).append(...content);
  };
  add("Module", node.module && link(node.module, () => go(moduleOf(node))));
  add("Function", node.body && link(node.body.name + ", " + plural(nodesOf(node.body).size, "node"), () => go(node.body)));
  const copies = boxesOf(state.place).find(box => box.kind === "node" && box.holds(node))?.nodes ?? [];
  if (copies.length > 1) {
    const next = link("next", () => select(copies[(copies.indexOf(node) + 1) % copies.length]));
    add("Copy", copies.indexOf(node) + 1 + " of the " + copies.length + " that its box sums up · ", next);
  }
  add("Time", [timeText(node.ms), kernelText(node)].filter(Boolean).join(", "));
  add("MACs", macsFact(node));
  add("Formula", node.formula && breakable("span", node.formula));
  add("Not counted", node.reason);
  add("Parameters", node.parameters && exact(node.parameters));
  add("Inputs", valueList(node.inputs, { from: true, readers: 0 }));
  add("Outputs", valueList(node.outputs, { from: false, readers: MOST_READERS }));
  for (let at = 0; at < node.attributes.length; at += 2) add(texts[node.attributes[at]], element("code", texts[node.attributes[at + 1]]));
  add("Output bytes", node.bytes === null ? "unknown" : exact(node.bytes));
  add("Live bytes", liveFact(node));
  return facts;
}

function detailsTitle(kind, name) {
  const title = element("div", "", "node-title"), close = element("button", "×", "link");
  close.setAttribute("aria-label", "Close the details");
  close.onclick = closeDetails;
  title.appendChild(element("h3")).append(breakable("b", kind), " ", breakable("span", name));
  title.append(close);
  return title;
}

function drawDetails() {
  const details = byId("details"), { node, values } = state;
  details.scrollTop = 0;
  if (node) {
    details.replaceChildren(detailsTitle(node.type, node.name), nodeFacts(node));
  } else if (values.length === 1) {
    details.replaceChildren(detailsTitle("Value", values[0].name), valueList(values, { from: true, readers: Infinity }));
  } else if (values.length) {
    details.replaceChildren(detailsTitle(plural(values.length, "value"), ""), valueList(values, { from: true, readers: MOST_READERS }));
  } else {
    details.replaceChildren(partsTable(state.place));
  }
}
