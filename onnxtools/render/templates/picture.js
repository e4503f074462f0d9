// The current place's graph, drawn from the coordinates that Graphviz gave when the page was written.
const MARGIN = 10, LINE = 14, DRAG = 4;
// A box's colour, by the least part of its place that it has.
const HEAT = [0, 0.005, 0.05, 0.25];
const KINDS = [["input", "input"], ["output", "output"], ["stub", "value from or to elsewhere"], ["partial", "MACs not all counted"]];
const view = { svg: null, scale: 1 };

function boxesOf(place) {
  return place.boxes ??= (place.picture?.boxes ?? []).map(([x, y, width, height, kind, lines, target]) => {
    const box = { x, y, width, height, kind, lines, nodes: [], values: [] };
    if (Array.isArray(target)) box.nodes = target.map(at => nodes[at]);
    else if (target.values) box.values = target.values.map(at => values[at]);
    else box.place = places[target];
    box.items = box.place ? [box.place] : kind === "node" ? box.nodes : [];
    box.holds = node => (box.place ? nodesOf(box.place).has(node) : box.items.includes(node));
    return box;
  });
}

function makeButton(group, label, action) {
  group.setAttribute("role", "button");
  group.setAttribute("tabindex", 0);
  group.setAttribute("aria-label", label);
  group.onclick = action;
  group.onkeydown = event => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    action();
  };
}

const sumOf = (box, key) => box.items.reduce((total, item) => total + (item[key] ?? 0), 0);

function drawBox(svg, box) {
  const { x, y, width, height, kind } = box, first = box.nodes[0];
  const group = box.drawn = shape(svg, "g", { class: "box " + kind });
  group.classList.toggle("partial", box.items.some(item => item.partial));
  shape(group, "rect", { x, y, width, height, rx: box.place ? 2 : 9 });
  const lines = timed && box.items.length ? [...box.lines, timeText(sumOf(box, "ms"))].filter(Boolean) : box.lines;
  const top = y + (height - LINE * lines.length) / 2 + 11;
  lines.forEach((line, row) => {
    shape(group, "text", { x: x + width / 2, y: top + LINE * row, class: row ? "" : "title" }, line).room = width - 8;
  });
  if (box.place) makeButton(group, "Enter " + box.place.name, () => go(box.place));
  else if (kind === "node") makeButton(group, first.name, () => enter(first));
  else if (first) makeButton(group, "Follow to " + first.name, () => follow(first));
  else makeButton(group, "Follow " + box.lines[0], () => openValues(box.values));
  shape(group, "title", {}, group.getAttribute("aria-label"));
}

function drawArrow(svg, [[tipX, tipY, ...curve], [x, y], lines]) {
  const [endX, endY] = curve.slice(-2), acrossX = (tipY - endY) * 0.42, acrossY = (endX - tipX) * 0.42;
  shape(svg, "path", { class: "arrow", d: "M" + curve.slice(0, 2) + "C" + curve.slice(2) });
  const corners = [tipX, tipY, endX + acrossX, endY + acrossY, endX - acrossX, endY - acrossY];
  shape(svg, "polygon", { class: "tip", points: corners.join(" ") });
  if (x === undefined) return;
  lines.forEach((line, row) => shape(svg, "text", { x, y: y + 11 + LINE * (row - lines.length / 2), class: "label" }, line));
}

function explainMissingPicture(place) {
  const path = trailOf(place).slice(1).map(step => step.path), name = [...nodesOf(place)][0]?.name;
  const note = byId("picture").appendChild(element("p", "", "faint empty"));
  if (!name) return note.append("This has no nodes to draw.");
  note.append("No picture of this. ", place.problem ?? byId("over-limit").textContent);
  if (place.problem) return;
  const quoted = text => "'" + text.replaceAll("'", "'\\''") + "'";
  const part = path.every(Boolean) && !callOf(place) ? "--module " + quoted(path.join("/")) : quoted(name) + " --radius 20";
  note.append(" Draw it with ", element("code", "onnxtools inspect MODEL " + part + " --graph part.svg"));
}

function drawPicture() {
  const place = state.place, picture = place.picture;
  byId("picture").replaceChildren();
  byId("zoom").hidden = byId("key").hidden = !picture;
  byId("picture-note").textContent = picture ? "Click a box to open it." : "";
  view.svg = null;
  if (!picture) return explainMissingPicture(place);
  if (picture.leftOut) byId("picture-note").append(" Not drawn: " + plural(picture.leftOut, "node") + " for shapes and weights.");
  if (picture.droppedArrows) byId("picture-note").append(" Not drawn: the " + plural(picture.droppedArrows, "longest arrow") + ".");
  const [width, height] = picture.size.map(length => length + 2 * MARGIN);
  const svg = view.svg = shape(byId("picture"), "svg", { viewBox: [-MARGIN, -MARGIN, width, height].join(" ") });
  for (const [x, y, width, height] of picture.frames) shape(svg, "rect", { class: "frame", x, y, width, height, rx: 8 });
  for (const arrow of picture.arrows) drawArrow(svg, arrow);
  for (const [x, y, width, , at] of picture.frames) {
    const group = shape(svg, "g", { class: "frame-title" });
    shape(group, "text", { x: x + 8, y: y + 16 }, marked(places[at].name, places[at])).room = width - 12;
    makeButton(group, "Enter " + places[at].name, () => go(places[at]));
  }
  for (const box of boxesOf(place)) drawBox(svg, box);
  // The layout could only guess how wide this browser's font is.
  const tooWide = [...svg.querySelectorAll("text")].filter(text => text.room && text.getComputedTextLength() > text.room);
  for (const text of tooWide) {
    text.setAttribute("textLength", text.room);
    text.setAttribute("lengthAdjust", "spacingAndGlyphs");
  }
  paintPicture();
  showFirstBox();
}

// The larger a box's part of the place, the warmer its colour.
function paintPicture() {
  if (!view.svg) return;
  const isTold = state.metric !== "macs" || !state.place.partial;
  for (const box of boxesOf(state.place)) {
    const part = isTold ? sumOf(box, state.metric) / state.place[state.metric] : 0;
    box.drawn.dataset.heat = HEAT.findLastIndex(least => (part || 0) >= least);
  }
  drawKey();
}

// Only the colours that are in the picture.
function drawKey() {
  const key = byId("key"), measure = { ms: "time", macs: "MACs", parameters: "parameters" }[state.metric];
  const add = (style, text) => key.appendChild(element("li")).append(element("span", "", "swatch " + style), text);
  key.replaceChildren();
  const levels = [3, 2, 1].filter(level => view.svg.querySelector("[data-heat='" + level + "']"));
  for (const level of levels) {
    add("heat" + level, "≥ " + HEAT[level] * 100 + "%" + (level === levels.at(-1) ? " of the " + measure + " here" : ""));
  }
  for (const [kind, text] of KINDS) if (view.svg.querySelector(".box." + kind)) add(kind, text);
}

function zoomPicture(scale) {
  const pane = byId("picture"), { width, height } = view.svg.viewBox.baseVal, change = scale / view.scale;
  const middle = [pane.scrollLeft + pane.clientWidth / 2, pane.scrollTop + pane.clientHeight / 2];
  view.scale = scale;
  view.svg.style.cssText = "width:" + width * scale + "px;height:" + height * scale + "px";
  pane.scrollTo(middle[0] * change - pane.clientWidth / 2, middle[1] * change - pane.clientHeight / 2);
}

// A picture opens at its first box and at full size, since smaller text can't be read.
function showFirstBox() {
  if (!view.svg) return;
  const pane = byId("picture");
  zoomPicture(1);
  const first = boxesOf(state.place).reduce((a, b) => (b.y < a.y ? b : a));
  pane.scrollTo((first.x + first.width / 2 + MARGIN) * view.scale - pane.clientWidth / 2, 0);
}

function fitPicture() {
  const pane = byId("picture"), { width, height } = view.svg.viewBox.baseVal;
  zoomPicture(Math.min((pane.offsetWidth - 18) / width, (pane.offsetHeight - 4) / height, 1));
}

function markBox() {
  const pane = byId("picture");
  for (const box of boxesOf(state.place)) {
    if (!box.drawn.classList.toggle("selected", box.holds(state.node) || box.values.includes(state.values[0]))) continue;
    const inner = box.drawn.getBoundingClientRect(), outer = pane.getBoundingClientRect();
    if (inner.top < outer.top || inner.bottom > outer.bottom || inner.left < outer.left || inner.right > outer.right) {
      pane.scrollBy(inner.x - outer.x + (inner.width - outer.width) / 2, inner.y - outer.y + (inner.height - outer.height) / 2);
    }
  }
}

function startPicture() {
  const [smaller, fit, larger] = byId("zoom").children, pane = byId("picture");
  smaller.onclick = () => zoomPicture(Math.max(view.scale / 1.3, 0.02));
  larger.onclick = () => zoomPicture(Math.min(view.scale * 1.3, 3));
  fit.onclick = fitPicture;
  let last = null, dragged = 0;
  pane.onpointerdown = event => {
    last = event;
    dragged = 0;
  };
  pane.onpointermove = event => {
    if (!last || event.buttons !== 1 || event.pointerType !== "mouse") return;
    const across = last.clientX - event.clientX, down = last.clientY - event.clientY;
    pane.scrollBy(across, down);
    dragged += Math.hypot(across, down);
    last = event;
  };
  // The box moves with the pointer, so the end of a drag would count as a click on it.
  const skipDrag = event => {
    if (dragged > DRAG) event.stopPropagation();
    [last, dragged] = [null, 0];
  };
  pane.addEventListener("click", skipDrag, { capture: true });
}
