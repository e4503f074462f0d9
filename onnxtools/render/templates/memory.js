// The bytes that are alive at each node. The pointer and the keys move one marker, and a click or Enter opens its node.
const PEAK_REACH = 8, REACH = 2;

function drawMemory() {
  const chart = byId("memory"), steps = nodes.filter(node => node.live !== null);
  if (!chart) return;
  chart.replaceChildren();
  const add = (tag, attributes, text) => shape(chart, tag, attributes, text);
  const highest = some => some.reduce((a, b) => (b.live > a.live ? b : a));
  const peak = highest(steps), frame = chart.getBoundingClientRect();
  const hasUnsized = steps.some(node => node.unsized);
  const left = hasUnsized ? 84 : 72, right = frame.width - 6, top = 8, bottom = frame.height - 20;

  // With more nodes than pixels, each column shows its highest node, so that no peak is lost.
  const count = Math.max(Math.min(steps.length, Math.floor(right - left)), 1);
  const edge = column => Math.floor(column * steps.length / count);
  const columns = Array.from({ length: count }, (_, column) => highest(steps.slice(edge(column), edge(column + 1))));
  const x = column => left + (right - left) * column / count;
  const y = bytes => bottom - (bottom - top) * bytes / (peak.live || 1);

  for (const bytes of new Set([0, Math.round(peak.live / 2), peak.live])) {
    add("line", { class: "grid", x1: left, x2: right, y1: y(bytes), y2: y(bytes) });
    add("text", { x: left - 8, y: y(bytes) + 4, "text-anchor": "end" }, (bytes && hasUnsized ? "≥ " : "") + byteSize(bytes));
  }
  add("text", { x: left, y: bottom + 16 }, "first node");
  add("text", { x: right, y: bottom + 16, "text-anchor": "end" }, "node " + grouped(steps.length));
  const curve = "M" + left + "," + y(columns[0].live)
    + columns.map((node, column) => "V" + y(node.live) + "H" + x(column + 1)).join("");
  add("path", { class: "area", d: curve + "V" + bottom + "H" + left + "Z" });
  add("path", { class: "curve", d: curve });

  const marker = add("circle", { r: 5 });
  const columnOf = step => Math.ceil((step + 1) * count / steps.length) - 1;
  const peakStep = steps.indexOf(peak);
  let current = peakStep;
  const point = step => {
    current = Math.min(Math.max(step, 0), steps.length - 1);
    const node = steps[current], isLowerBound = node === peak ? hasUnsized : node.unsized;
    const size = (isLowerBound ? "at least " : "") + byteSize(node.live);
    const reading = (node === peak ? "Peak of " : "") + size + " at " + node.name;
    marker.setAttribute("cx", x(columnOf(current) + 0.5));
    marker.setAttribute("cy", y(node.live));
    byId("memory-reading").textContent = reading;
    chart.setAttribute("aria-valuenow", current + 1);
    chart.setAttribute("aria-valuetext", reading);
  };
  // A spike is narrower than a hand is steady, so the pointer takes the highest node near it.
  const under = event => {
    const across = event.clientX - chart.getBoundingClientRect().left;
    if (Math.abs(across - x(columnOf(peakStep) + 0.5)) <= PEAK_REACH) return peakStep;
    const columnAt = place => Math.min(Math.max(Math.floor((place - left) / (right - left) * count), 0), count - 1);
    const near = columns.slice(columnAt(across - REACH), columnAt(across + REACH) + 1);
    return steps.indexOf(highest([columns[columnAt(across)], ...near]));
  };
  chart.setAttribute("aria-valuemin", 1);
  chart.setAttribute("aria-valuemax", steps.length);
  chart.onpointermove = event => point(under(event));
  chart.onpointerleave = () => point(peakStep);
  chart.onclick = event => reveal(steps[under(event)]);
  chart.onkeydown = event => {
    const leap = Math.ceil(steps.length / 20);
    const moves = { ArrowLeft: -1, ArrowRight: 1, PageUp: -leap, PageDown: leap, Home: -Infinity, End: Infinity, Escape: peakStep - current };
    if (event.altKey || event.metaKey) return;
    if (event.key === "Enter") reveal(steps[current]);
    else if (event.key in moves) point(current + moves[event.key]);
    else return;
    event.preventDefault();
  };
  point(peakStep);
}
