// The magnitudes that calibration or a training run saw, on a log axis against the half type's limits.

/** The axis runs between two powers of ten. Values beyond it are drawn at its ends. */
const halfTypes = {
  fp16: { largest: 65504, normal: 2 ** -14, smallest: 2 ** -24, axis: [-10, 8], step: 2 },
  bf16: { largest: 3.3895e38, normal: 2 ** -126, smallest: 2 ** -133, axis: [-50, 50], step: 10 },
};
const chartMargin = { left: 52, right: 150, top: 18, bottom: 30 };

function formatRange(node) {
  const largest = formatMagnitude(node.largest);
  return "smallest" in node && node.smallest < node.largest
    ? `${formatMagnitude(node.smallest)} to ${largest}`
    : largest;
}

class RangeAxis {
  constructor(precision) {
    this.precision = precision;
    this.type = halfTypes[precision];
  }

  /** Where a magnitude lies on the axis, from 0 to 1. */
  scale(value) {
    const [low, high] = this.type.axis;
    return clamp((Math.log10(value) - low) / (high - low), 0, 1);
  }

  /** One node's range, on a track that is clear where the half type has values. */
  gauge(node) {
    const stretch = (name, low, high) =>
      html("span", {
        class: name,
        style: `left: ${100 * this.scale(low)}%; right: ${100 * (1 - this.scale(high))}%`,
      });
    return html(
      "span",
      { class: `gauge ${toneOf(node)}`, "aria-hidden": true },
      stretch("", this.type.smallest, this.type.largest),
      stretch("seen", node.smallest ?? node.largest, node.largest),
    );
  }
}

/** A panel with a stroke for each of `nodes`, from its `smallest` to its `largest`. */
class RangeChart extends RangeAxis {
  constructor(precision, title, nodes, reveal) {
    super(precision);
    Object.assign(this, { nodes, reveal });
    this.picked = nodes.reduce((best, node, i) => (node.largest > nodes[best].largest ? i : best), 0);
    const open = () => reveal(nodes[this.picked]);
    this.chart = svg("svg", {
      class: "chart",
      tabindex: 0,
      role: "img",
      "aria-label": "Each node's magnitudes on a log axis. Arrow keys pick a node, and Enter shows it in the graph.",
      click: open,
      keydown: chartKeys((step) => this.pick(this.picked + step), open),
      pointermove: (event) => {
        const x = event.clientX - this.chart.getBoundingClientRect().left;
        this.pick(Math.floor((x - chartMargin.left) / this.pitch));
      },
    });
    this.readout = html("p", { class: "readout", "aria-live": "polite" });
    this.panel = html("div", { class: "panel" }, title && html("h3", {}, title), this.chart, this.readout);
    new ResizeObserver(() => this.draw()).observe(this.chart);
  }

  x(index) {
    return Math.round(2 * (chartMargin.left + (index + 0.5) * this.pitch)) / 2;
  }

  y(value) {
    return Math.round(this.bottom - this.scale(value) * (this.bottom - chartMargin.top)) + 0.5;
  }

  drawAxes() {
    const { left, top } = chartMargin;
    const { axis, step, largest, normal, smallest } = this.type;
    const rule = (y, name) => svg("line", { x1: left, x2: this.right, y1: y, y2: y, class: name });
    const band = (from, to) =>
      svg("rect", { x: left, width: this.right - left, y: from, height: to - from, class: "outside" });
    const parts = [band(top, this.y(largest)), band(this.y(smallest), this.bottom)];
    for (let power = axis[0]; power <= axis[1]; power += step) {
      const y = this.y(10 ** power);
      const label = svg("text", { x: left - 8, y: y + 4, "text-anchor": "end" }, power ? `1e${power}` : "1");
      parts.push(rule(y, "grid"), label);
    }
    for (const [name, value, shift] of [["largest", largest, 4], ["normal", normal, 0], ["smallest", smallest, 8]]) {
      const text = `${this.precision} ${name} ${formatMagnitude(value)}`;
      const label = svg("text", { x: this.right + 8, y: this.y(value) + shift, class: "limit" }, text);
      parts.push(rule(this.y(value), "limit"), label);
    }
    const caption = `${formatCount(this.nodes.length, "node")} in graph order; a dot marks the largest magnitude`;
    return [...parts, svg("text", { x: left, y: this.bottom + 19 }, caption)];
  }

  drawNodes(tone) {
    // Many nodes may fall on one pixel, so equal strokes are drawn once.
    const [spans, peaks, beyond] = [new Map(), new Set(), new Set()];
    for (const [i, node] of this.nodes.entries()) {
      if (toneOf(node) !== tone) continue;
      const [x, top, bottom] = [this.x(i), this.y(node.largest), this.y(node.smallest ?? node.largest)];
      const [high, low] = spans.get(x) ?? [top, bottom];
      spans.set(x, [Math.min(high, top), Math.max(low, bottom)]);
      if (this.scale(node.largest) === 1) beyond.add(`M${x} ${top - 8}l4 8h-8z`);
      else peaks.add(`M${x} ${top}h0`);
    }
    const lines = [...spans].map(([x, [top, bottom]]) => `M${x} ${top}V${bottom}`);
    const width = clamp(0.6 * this.pitch, 1, 8);
    return svg(
      "g",
      { class: tone },
      svg("path", { class: "span", "stroke-width": width, d: lines.join("") }),
      svg("path", { class: "peak", "stroke-width": width + 2.5, d: [...peaks].join("") }),
      svg("path", { class: "beyond", d: [...beyond].join("") }),
    );
  }

  draw() {
    const { width, height } = this.chart.getBoundingClientRect();
    this.right = Math.max(width - chartMargin.right, chartMargin.left + 1);
    this.bottom = height - chartMargin.bottom;
    this.pitch = (this.right - chartMargin.left) / this.nodes.length;
    this.cursor = svg("line", { class: "cursor", y1: chartMargin.top, y2: this.bottom });
    const marks = ["idle", "half", "full"].map((tone) => this.drawNodes(tone));
    this.chart.replaceChildren(...this.drawAxes(), this.cursor, ...marks);
    this.pick(this.picked);
  }

  pick(index) {
    this.picked = clamp(index, 0, this.nodes.length - 1);
    const node = this.nodes[this.picked];
    for (const end of ["x1", "x2"]) this.cursor.setAttribute(end, this.x(this.picked));
    this.readout.replaceChildren(
      precisionTag(node),
      " ",
      nodeLink(node, this.reveal),
      html("span", { class: "muted" }, ` · ${shorten(node.op)} · ${formatRange(node)}`),
    );
  }
}

/** A run's layers are held against FP16 in every precision, since BF16 has the range of FP32. */
function chartLayers(report, actions) {
  const titles = { values: "Values, on the last batch", gradients: "Gradients, times the loss scale" };
  const place = (layer) => actions.find(layer.node)?.index ?? report.nodes.length;
  const layers = [...report.run.layers].sort((a, b) => place(a) - place(b));
  return Object.entries(titles).map(([kind, title]) => {
    const toNode = ({ node: name, [kind]: { smallest, largest, half } }) => {
      const precision = half ? report.precision : "fp32";
      return { name, op: actions.find(name)?.op ?? "no node", floats: true, precision, smallest, largest };
    };
    const nodes = layers.map(toNode).filter((node) => node.largest > 0);
    return nodes.length > 0 && new RangeChart("fp16", title, nodes, (node) => actions.revealNamed(node.name));
  });
}

function showRanges(report, actions) {
  const observed = report.nodes.filter((node) => node.largest > 0);
  const charts = report.run
    ? chartLayers(report, actions)
    : [observed.length > 0 && new RangeChart(report.precision, null, observed, actions.reveal)];
  const panels = charts.filter(Boolean).map((chart) => chart.panel);
  byId("ranges").querySelector(".legend").hidden = panels.length === 0;
  byId("no-ranges").hidden = panels.length > 0;
  byId("ranges").append(...panels);
}
