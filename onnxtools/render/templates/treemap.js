const HUES = [214, 28, 150, 275, 350, 185, 48, 95];
const MOST_TILES = 150, TITLE_HEIGHT = 23, DEEPEST = 5, LETTER_WIDTH = 7.6;

// The modules and nodes in a place: those that have an area, the largest first.
function partsOf(item) {
  if (!item.children) return [];
  const parts = [...item.children, ...item.nodes].filter(part => part[state.metric] > 0);
  parts.sort((a, b) => b[state.metric] - a[state.metric]);
  if (parts.length <= MOST_TILES) return parts;
  const rest = parts.splice(MOST_TILES - 1);
  const sum = key => rest.reduce((total, part) => total + part[key], 0);
  const name = grouped(rest.length) + " more", partial = rest.some(part => part.partial);
  return parts.concat({ name, macs: sum("macs"), parameters: sum("parameters"), ms: sum("ms"), partial, isRest: true });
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

// The figures on a tile, the more telling one first.
function amountsOf(part) {
  if (state.metric === "ms") return [percent(part.ms / data.latency), msText(part.ms)];
  if (state.metric === "parameters") return [compact(part.parameters)];
  return [part.partial ? "" : part.share, macsText(part)].filter(Boolean);
}

function tile(part, [x, y, width, height], hue, isGroup) {
  const made = element("button", "", isGroup ? "tile group" : "tile");
  made.style.cssText = "left:" + x + "px;top:" + y + "px;width:" + width + "px;height:" + height + "px;--hue:" + hue;
  made.classList.toggle("partial", Boolean(part.partial));
  made.item = part;
  if (width > 44 && height > 20) {
    made.append(element("b", marked(part.type ?? part.name, part)));
    const fitting = amountsOf(part).filter(amount => amount.length * LETTER_WIDTH < width - 14);
    made.append(...fitting.map(amount => element("span", amount)));
    if (part.type) made.append(element("i", part.name.split("/").slice(-4).join("/")));
  } else {
    made.classList.add("bare");
    made.tabIndex = -1;
  }
  made.title = [marked(part.name, part), ...figuresOf(part)].join("\n");
  made.onclick = () => (part.isRest ? listNodes("") : enter(part));
  return made;
}

function drawParts(place, box, hue, depth, palette) {
  const parts = partsOf(place);
  squarify(parts, box).forEach(([x, y, width, height], position) => {
    const part = parts[position], inner = partsOf(part);
    // A module's name says more than its nodes do, so they show only once it is all there is.
    const opens = inner.length > 0 && (Boolean(inner[0].children) || (depth === 0 && parts.length === 1));
    const isGroup = opens && depth < DEEPEST && width > 70 && height > 60;
    // A tile that fills nearly everything is only a frame, so the colours tell its parts apart.
    const isFrame = hue === null && isGroup && width * height > 0.85 * box[2] * box[3];
    const own = hue ?? HUES[isFrame || !part.children ? 0 : palette.used++ % HUES.length];
    byId("treemap").append(tile(part, [x, y, width, height], own, isGroup));
    if (isGroup) {
      const inside = [x + 4, y + TITLE_HEIGHT, width - 8, height - TITLE_HEIGHT - 4];
      drawParts(part, inside, isFrame ? null : own, depth + 1, palette);
    }
  });
}

function markTile() {
  for (const made of byId("treemap").children) made.classList.toggle("selected", made.item === state.node);
}

function drawTreemap() {
  const map = byId("treemap");
  if (map.hidden) return;
  map.replaceChildren();
  const isCut = state.metric === "macs" && state.place.partial;
  drawParts(state.place, [0, 0, map.clientWidth, map.clientHeight - (isCut ? 22 : 0)], null, 0, { used: 1 });
  if (!map.children.length) {
    const missing = { ms: "time of its own", macs: isCut ? "counted MACs" : "MACs", parameters: "parameters" }[state.metric];
    map.append(element("p", "This has no " + missing + ".", "faint empty"));
  } else if (isCut) {
    map.append(element("p", "Areas cover only the MACs that were counted.", "faint"));
  }
  markTile();
}
