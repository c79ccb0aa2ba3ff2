// Building blocks for every view. Text from a model enters the page only as text nodes.

const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

/** An attribute whose value is a function is an event listener. */
function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

const svgNamespace = byId("curves").namespaceURI;
function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS(svgNamespace, tag), attributes, children);
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const shorten = (text) => (text.length > 300 ? `${text.slice(0, 150)}…${text.slice(-150)}` : text);
const formatInteger = (value) => value.toLocaleString("en-US");
const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatShare = (share) => (share === null ? "not finite" : `${+(100 * share).toPrecision(3)}%`);

function formatMagnitude(value) {
  if (value === 0 || (value >= 0.01 && value < 1e5)) return `${+value.toPrecision(value < 1000 ? 3 : 5)}`;
  return value.toExponential(1).replace(".0e", "e").replace("e+", "e");
}

/** A number of either sign, where null is one that was not finite. */
const formatNumber = (value) =>
  value === null ? "not finite" : (value < 0 ? "−" : "") + formatMagnitude(Math.abs(value));

function formatBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = clamp(Math.floor(Math.log2(bytes) / 10), 0, units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

/** The class that colours a node. */
const toneOf = (node) => (!node.floats ? "idle" : node.precision === "fp32" ? "full" : "half");
const precisionOf = (node) => (node.floats ? node.precision : "no floats");
const precisionTag = (node) => html("span", { class: `tag ${toneOf(node)}` }, precisionOf(node));

function nodeLink(node, reveal) {
  return html("button", { class: "link", type: "button", click: () => reveal(node) }, shorten(node.name));
}

/** Calls `move` with a step for the keys that move a chart's cursor, and `enter` for Enter. */
const chartKeys = (move, enter) => (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
  if (step) move(step);
  else if (event.key === "Enter") enter();
  else return;
  event.preventDefault();
};

const listPanel = (title, list) => list && html("div", { class: "panel" }, html("h3", {}, title), list);

/** `sizes` has a number for each tone. */
function shareBar(sizes) {
  const parts = Object.entries(sizes).filter(([, size]) => size > 0);
  const total = parts.reduce((sum, [, size]) => sum + size, 0);
  const part = ([tone, size]) => html("span", { class: tone, style: `flex: ${(100 * size) / total}` });
  return html("span", { class: "bar", "aria-hidden": true }, parts.map(part));
}

function pairList(pairs, most = 1000) {
  const rows = pairs.slice(0, most);
  if (pairs.length > most) rows.push([`and ${formatInteger(pairs.length - most)} more`, ""]);
  const row = ([term, value]) => html("div", {}, html("dt", {}, term), html("dd", {}, value));
  return html("dl", { class: "pairs" }, rows.map(row));
}

/** Why some of `nodes` are in FP32, from the commonest reason down; null if none is. */
function reasonList(nodes, search) {
  const counts = new Map();
  for (const node of nodes)
    if (toneOf(node) === "full") counts.set(node.reason, (counts.get(node.reason) ?? 0) + 1);
  if (counts.size === 0) return null;
  const row = ([reason, count]) => [
    html("button", { type: "button", click: () => search(reason) }, reason),
    formatInteger(count),
  ];
  return pairList([...counts].sort((a, b) => b[1] - a[1]).map(row));
}
