const HUES = [214, 28, 150, 275, 350, 185, 48, 95];
const MOST_TILES = 150, TITLE_HEIGHT = 23, DEEPEST = 5;

// The modules in a module, or else its nodes: those that have an area, the largest first.
function partsOf(item) {
  if (!item.children) return [];
  const parts = item.children.length ? item.children : item.nodes.map(index => nodes[index]);
  const sized = parts.filter(part => part[state.metric] > 0).sort((a, b) => b[state.metric] - a[state.metric]);
  if (sized.length <= MOST_TILES) return sized;
  const rest = sized.splice(MOST_TILES - 1);
  const sum = key => rest.reduce((total, part) => total + part[key], 0);
  const children = item.children.length ? rest : [];
  return sized.concat({
    name: grouped(rest.length) + " more", share: sum("share"), parameters: sum("parameters"), ms: sum("ms"),
    children, nodes: children.length ? [] : rest.map(node => node.index),
  });
}

// Bruls, Huizing and van Wijk's layout: a row along the shorter side grows while its tiles get squarer.
function squarify(parts, [x, y, width, height]) {
  const scale = width * height / parts.reduce((total, part) => total + part[state.metric], 0);
  const areas = parts.map(part => part[state.metric] * scale);
  const boxes = [];
  while (boxes.length < areas.length) {
    const first = boxes.length, side = Math.max(Math.min(width, height), 1e-9);
    const worst = (sum, last) => Math.max(side ** 2 * areas[first] / sum ** 2, sum ** 2 / (side ** 2 * areas[last]));
    let last = first, sum = areas[first];
    while (last + 1 < areas.length && worst(sum + areas[last + 1], last + 1) <= worst(sum, last)) sum += areas[++last];
    const thickness = sum / side, upright = width >= height;
    let offset = 0;
    for (const area of areas.slice(first, last + 1)) {
      const length = area / thickness;
      boxes.push(upright ? [x, y + offset, thickness, length] : [x + offset, y, length, thickness]);
      offset += length;
    }
    if (upright) { x += thickness; width -= thickness; } else { y += thickness; height -= thickness; }
  }
  return boxes;
}

function tile(part, trail, [x, y, width, height], hue, isGroup) {
  const made = element("button", "", isGroup ? "tile group" : "tile");
  made.type = "button";
  made.style.cssText = "left:" + x + "px;top:" + y + "px;width:" + width + "px;height:" + height + "px;--hue:" + hue;
  const amount = { ms: msText(part.ms), share: percent(part.share), parameters: grouped(part.parameters) }[state.metric];
  if (width > 44 && height > 20) {
    made.append(element("b", part.children ? part.name : part.type));
    if (!part.children && height > 58) made.append(element("span", part.name.split("/").slice(-4).join("/")));
    if (isGroup || height > 40) made.append(element("span", amount));
  } else {
    made.classList.add("bare");
  }
  const macs = part.macs ? "MACs: " + part.macs + " " : "MACs: ";
  made.title = [part.name, macs + percent(part.share), "Parameters: " + grouped(part.parameters)].join("\n");
  if (timed) made.title += "\nTime: " + msText(part.ms) + " " + percent(part.ms / data.latency);
  made.onclick = () => (part.children ? enter(trail.concat(part)) : showNode(part));
  return made;
}

function drawParts(trail, box, hue, depth, palette) {
  const parts = partsOf(trail.at(-1));
  squarify(parts, box).forEach(([x, y, width, height], position) => {
    const part = parts[position], inner = partsOf(part);
    // A module's name says more than its nodes do, so they show only once it is all there is.
    const opens = inner.length > 0 && (Boolean(inner[0].children) || (depth === 0 && parts.length === 1));
    const isGroup = opens && depth < DEEPEST && width > 70 && height > 60;
    // A tile that fills nearly everything is only a frame, so the colours tell its parts apart.
    const isFrame = hue === null && isGroup && width * height > 0.85 * box[2] * box[3];
    const own = hue ?? HUES[isFrame || !part.children ? 0 : palette.used++ % HUES.length];
    byId("treemap").append(tile(part, trail, [x, y, width, height], own, isGroup));
    if (isGroup) {
      const inside = [x + 4, y + TITLE_HEIGHT, width - 8, height - TITLE_HEIGHT - 4];
      drawParts(trail.concat(part), inside, isFrame ? null : own, depth + 1, palette);
    }
  });
}

function drawTreemap() {
  const map = byId("treemap");
  for (const [id, metric] of METRICS) byId(id).setAttribute("aria-pressed", state.metric === metric);
  byId("trail").replaceChildren(...state.trail.map((module, depth) => {
    const step = element("button", module.name);
    step.disabled = depth === state.trail.length - 1;
    step.onclick = () => enter(state.trail.slice(0, depth + 1));
    return step;
  }));
  map.replaceChildren();
  drawParts(state.trail, [0, 0, map.clientWidth, map.clientHeight], null, 0, { used: 1 });
  if (!map.children.length) {
    const missing = { ms: "time", share: "counted MACs", parameters: "parameters" }[state.metric];
    map.append(element("p", "No " + missing + " here.", "faint"));
  }
}
