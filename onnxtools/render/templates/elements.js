// Making elements. Names come from the model, so they reach the page only as text nodes or titles.
const byId = id => document.getElementById(id);

function element(tag, text, className) {
  const made = document.createElement(tag);
  if (text) made.textContent = text;
  if (className) made.className = className;
  return made;
}

function shape(parent, tag, attributes, text) {
  const made = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  if (text) made.textContent = text;
  return made;
}

// A long name breaks after a slash or a dot, and a piece that is still long between its words.
function breakable(tag, name, className) {
  const made = element(tag, "", className);
  for (const piece of name.split(/(?<=[\/*])|(?<=\.)(?!\d)/)) {
    for (const word of piece.length > 24 ? piece.split(/(?<=_)|(?<=[a-z])(?=[A-Z])/) : [piece]) made.append(word, element("wbr"));
  }
  return made;
}

function link(name, action) {
  const made = breakable("button", name, "link");
  made.onclick = action;
  return made;
}
