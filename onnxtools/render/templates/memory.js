function drawMemory() {
  const chart = byId("memory"), steps = nodes.filter(node => node.live !== null);
  chart.replaceChildren();
  if (!steps.length) return;
  const add = (tag, attributes, text) => {
    const made = chart.appendChild(document.createElementNS(chart.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.textContent = text ?? "";
    return made;
  };
  const highest = some => some.reduce((a, b) => (b.live > a.live ? b : a));
  const peak = highest(steps), frame = chart.getBoundingClientRect();
  const left = 72, right = frame.width - 6, top = 8, bottom = frame.height - 20;

  // With more nodes than pixels, each column shows its highest node, so that no peak is lost.
  const count = Math.max(Math.min(steps.length, Math.floor(right - left)), 1);
  const edge = column => Math.floor(column * steps.length / count);
  const columns = Array.from({ length: count }, (_, column) => highest(steps.slice(edge(column), edge(column + 1))));
  const x = column => left + (right - left) * column / count;
  const y = bytes => bottom - (bottom - top) * bytes / (peak.live || 1);

  for (const bytes of new Set([0, Math.round(peak.live / 2), peak.live])) {
    add("line", { class: "grid", x1: left, x2: right, y1: y(bytes), y2: y(bytes) });
    add("text", { x: left - 8, y: y(bytes) + 4, "text-anchor": "end" }, byteSize(bytes));
  }
  add("text", { x: left, y: bottom + 16 }, "first node");
  add("text", { x: right, y: bottom + 16, "text-anchor": "end" }, "node " + grouped(steps.length));
  const curve = "M" + left + "," + y(columns[0].live)
    + columns.map((node, column) => "V" + y(node.live) + "H" + x(column + 1)).join("");
  add("path", { class: "area", d: curve + "V" + bottom + "H" + left + "Z" });
  add("path", { class: "curve", d: curve });

  const marker = add("circle", { r: 5 });
  const point = column => {
    const node = columns[column];
    marker.setAttribute("cx", x(column + 0.5));
    marker.setAttribute("cy", y(node.live));
    byId("memory-reading").textContent = (node === peak ? "Peak of " : "") + byteSize(node.live) + " at " + node.name;
  };
  const under = event => {
    const across = (event.clientX - chart.getBoundingClientRect().left - left) / (right - left);
    return Math.min(Math.max(Math.floor(across * count), 0), count - 1);
  };
  chart.onpointermove = event => point(under(event));
  chart.onpointerleave = () => point(columns.indexOf(peak));
  chart.onclick = event => { enter([root]); showNode(columns[under(event)]); };
  chart.onpointerleave();
}
