// Numbers as text. An item is a node or a place. The shares of MACs come worded, since they depend on what was counted.
const grouped = count => count.toLocaleString("en-US");
const plural = (count, noun) => grouped(count) + " " + noun + (count === 1 ? "" : "s");
const exact = count => (Number.isSafeInteger(count) ? grouped(count) : compact(count));
const percent = share => (!share ? "" : share < 0.001 ? "<0.1%" : (share * 100).toFixed(1) + "%");
const msText = ms => (ms ? ms.toLocaleString("en-US", { maximumSignificantDigits: 3 }) + " ms" : "");
const withShare = (text, share) => (share && share !== "?" ? text + " (" + share + ")" : text);
const timeText = ms => withShare(msText(ms), percent(ms / data.latency));
const marked = (name, item) => (item.partial ? name + " *" : name);

// As in "812" and "1.43 G". A lower bound is rounded down.
function compact(count, roundDown = false) {
  if (count < 1000) return String(count);
  const unit = 10 ** (Math.floor(Math.log10(count)) - 2);
  const rounded = (roundDown ? Math.floor : Math.round)(count / unit) * unit;
  const power = Math.floor(Math.log10(rounded) / 3);
  return power > 6 ? rounded.toExponential(2) : (rounded / 1000 ** power).toPrecision(3) + " " + " kMGTPE"[power];
}

function byteSize(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 5);
  return power ? (count / 1024 ** power).toFixed(1) + " " + "KMGTP"[power - 1] + "iB" : count + " B";
}

const kernelText = node => (node.kernels.length ? "ran as " + node.kernels.join(", ") : "");

function macsText(item) {
  if (item.ifTaken) return "(" + compact(item.ifTaken) + ")";
  if (item.partial) return item.macs ? "≥ " + compact(item.macs, true) : "unknown";
  return item.macs === null ? "unknown" : item.macs ? compact(item.macs) : "";
}

function figuresOf(item) {
  return [
    item.ms && (item === root ? msText(item.ms) : timeText(item.ms)),
    macsText(item) && withShare(macsText(item) === "unknown" ? "MACs unknown" : macsText(item) + " MACs", item === root ? "" : item.share),
    item.parameters && compact(item.parameters) + (item.parameters === 1 ? " parameter" : " parameters"),
  ].filter(Boolean);
}

// The columns of a table of items. One that would be empty for the whole model is left out.
const COST_COLUMNS = [
  timed && { title: "Time", metric: "ms", text: item => msText(item.ms), key: item => item.ms },
  (root.macs !== 0 || root.partial) && {
    // What was not counted may be the costliest.
    title: "MACs", metric: "macs", text: macsText, key: item => (item.partial ? Number.MAX_VALUE : item.ifTaken ?? item.macs ?? -1),
  },
  root.macs > 0 && data.coverage !== "unbound" && {
    title: timed ? "Of MACs" : "Share", text: item => item.share, key: item => item.macs ?? -1,
  },
  root.parameters > 0 && {
    title: "Params", metric: "parameters", text: item => (item.parameters ? compact(item.parameters) : ""), key: item => item.parameters,
  },
].filter(Boolean).map(column => ({ ...column, style: "number" }));
