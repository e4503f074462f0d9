// The selected node, or else what the current place is made of.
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
  const made = element("table"), head = made.createTHead().insertRow(), body = made.createTBody();
  head.append(element("th", place.nodes.length ? "Node" : "Module", "name"));
  head.append(...COST_COLUMNS.map(column => element("th", column.title, column.style)));
  for (const [part, depth] of parts.slice(0, MOST_PARTS)) {
    const row = body.insertRow(), name = row.appendChild(element("td", "", "name"));
    name.style.paddingLeft = 8 + 14 * depth + "px";
    name.append(link(marked(part.name, part), () => (part.children ? go(part) : select(part))));
    row.append(...COST_COLUMNS.map(column => element("td", column.text(part), column.style)));
  }
  if (parts.length > MOST_PARTS) {
    const more = link("and " + grouped(parts.length - MOST_PARTS) + " more, in the table of nodes", () => listNodes(""));
    made.createCaption().append(more);
  }
  return parts.length ? made : element("p", "No node of the model belongs to this.", "faint");
}

const nodeLink = node => link(node.name, () => go(homeOf(node), node));

function valueEntry(value, isInput) {
  if (!value) return element("li", "omitted", "faint");
  const entry = element("li");
  entry.append(element("b", value.type), " ", breakable("span", value.name));
  if (value.formula) entry.append(breakable("div", value.formula, "faint"));
  if (value.role) entry.append(element("div", value.role, "faint"));
  const neighbours = isInput ? [value.producer].filter(node => node && node.type !== "Constant") : value.readers;
  for (const node of neighbours.slice(0, MOST_READERS)) {
    entry.appendChild(element("div")).append(isInput ? "from " : "to ", nodeLink(node));
  }
  if (neighbours.length > MOST_READERS) entry.append(element("div", "and " + grouped(neighbours.length - MOST_READERS) + " more", "faint"));
  return entry;
}

function nodeFacts(node) {
  const facts = element("dl", "", "facts");
  const add = (label, ...content) => {
    if (!content.some(Boolean)) return;
    facts.append(breakable("dt", label));
    facts.appendChild(element("dd")).append(...content);
  };
  const list = (values, isInput) => {
    const made = element("ul");
    for (const value of values) made.append(valueEntry(value, isInput));
    return values.length ? made : "";
  };
  add("Module", node.module && link(node.module, () => go(node.place.path === "(other)" ? node.place.parent : node.place)));
  const copies = boxesOf(state.place).find(box => box.kind === "node" && box.holds(node))?.nodes ?? [];
  if (copies.length > 1) {
    const next = link("next", () => select(copies[(copies.indexOf(node) + 1) % copies.length]));
    add("Copy", copies.indexOf(node) + 1 + " of the " + copies.length + " that its box sums up · ", next);
  }
  add("Time", timeText(node.ms));
  add("MACs", node.partial || !node.macs ? macsText(node) : withShare(exact(node.macs), node.share));
  add("Formula", node.formula && breakable("span", node.formula));
  add("Not counted", node.reason);
  add("Parameters", node.parameters && exact(node.parameters));
  add("Inputs", list(node.inputs, true));
  add("Outputs", list(node.outputs, false));
  for (let at = 0; at < node.attributes.length; at += 2) add(texts[node.attributes[at]], element("code", texts[node.attributes[at + 1]]));
  add("Output bytes", node.bytes === null ? "unknown" : exact(node.bytes));
  add("Live bytes", node.live && exact(node.live));
  return facts;
}

function drawDetails() {
  const details = byId("details"), node = state.node;
  details.scrollTop = 0;
  if (!node) return details.replaceChildren(partsTable(state.place));
  const title = element("div", "", "node-title"), close = element("button", "×", "link");
  close.setAttribute("aria-label", "Close the node");
  close.onclick = () => go(state.place);
  title.appendChild(element("h3")).append(breakable("b", node.type), " ", breakable("span", node.name));
  title.append(close);
  details.replaceChildren(title, nodeFacts(node));
}
