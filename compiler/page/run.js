// A training run: its curves over the steps, the steps that overflowed, and what it widened.

const curveLayout = { left: 84, right: 24, title: 30, foot: 36, eventRow: 18 };

const causes = {
  "loss-scale": { tone: "idle", text: "scaled gradients overflowed" },
  precision: { tone: "half", text: "a half value overflowed" },
  model: { tone: "full", text: "FP32 overflows too" },
  data: { tone: "full", text: "an input was not finite" },
};

/** The multiples between two numbers of a round number, at most `most` + 1 of them. */
function roundTicks(low, high, most, leastPitch = 0) {
  const rough = Math.max((high - low) / most, leastPitch);
  const pitch = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(rough))).find((n) => n >= rough);
  const first = Math.ceil(low / pitch);
  return Array.from({ length: Math.floor(high / pitch) - first + 1 }, (_, i) => (first + i) * pitch);
}

/** A vertical axis for finite `values`: `place` maps one into 0 to 1, and `ticks` are values. */
function fitAxis(values, base) {
  const extent = (list) => list.reduce(([a, b], x) => [Math.min(a, x), Math.max(b, x)], [Infinity, -Infinity]);
  const [least, greatest] = extent(values);
  const leastAboveZero = extent(values.filter((value) => value > 0))[0];
  // On a linear axis, one spike would flatten the rest.
  if (least >= 0 && greatest > 50 * leastAboveZero) base ??= 10;
  if (base && greatest > 0) {
    const log = (value) => Math.log2(value) / Math.log2(base);
    const [low, high] = [log(leastAboveZero) - 0.25, log(greatest) + 0.25];
    return {
      place: (value) => clamp((log(value) - low) / (high - low), 0, 1),
      ticks: roundTicks(low, high, 4, 1).map((power) => base ** power),
    };
  }
  const [low, high] = [Math.min(least, 0), Math.max(1.05 * greatest, 0) || (least < 0 ? 0 : 1)];
  return { place: (value) => (value - low) / (high - low), ticks: roundTicks(low, high, 5) };
}

function formatScale(scale) {
  const power = Math.log2(scale);
  return Number.isInteger(power) && (power < 0 || power > 16) ? `2^${power}` : formatNumber(scale);
}

/** A link if the model has a node of that name. */
function namedNode(name, actions) {
  const node = actions.find(name);
  return node ? nodeLink(node, actions.reveal) : shorten(name);
}

function describeEvent({ cause, node }, actions) {
  const { tone = "idle", text } = causes[cause] ?? {};
  return [html("span", { class: `tag ${tone}` }, cause), " ", node === null ? text : namedNode(node, actions)];
}

class Curves {
  constructor(run, actions) {
    Object.assign(this, { steps: run.steps, events: run.events, actions, chart: byId("curves") });
    this.series = [
      { key: "loss", title: "Loss", height: 170, format: formatNumber },
      { key: "loss_scale", title: "Loss scale", height: 70, format: formatScale, base: 2 },
      { key: "grad_norm", title: "Gradient norm", height: 70, format: formatNumber },
    ].filter(({ key }) => key !== "loss_scale" || run.steps.some((step) => step.loss_scale !== 1));
    this.eventAt = new Map(run.events.map((event) => [event.step, event]));
    this.picked = run.steps.length - 1;
    this.chart.onpointermove = (event) => {
      const x = event.clientX - this.chart.getBoundingClientRect().left;
      // A step that overflowed draws the cursor from a few pixels away.
      const distance = ({ step }) => Math.abs(this.x(step) - x) - (this.eventAt.has(step) ? 4 : 0);
      this.pick(this.steps.reduce((best, step, i) => (distance(step) < distance(this.steps[best]) ? i : best), 0));
    };
    this.chart.onclick = () => actions.revealNamed(this.eventAt.get(this.steps[this.picked].step)?.node);
    this.chart.onkeydown = chartKeys((step) => this.pick(this.picked + step), this.chart.onclick);
    // Drawing sets the chart's height, which must not change while it is observed.
    this.draw();
    new ResizeObserver(() => this.draw()).observe(this.chart);
  }

  x(step) {
    const [first, last] = [this.steps[0].step, this.steps.at(-1).step];
    const share = last > first ? (step - first) / (last - first) : 0.5;
    return Math.round(2 * (curveLayout.left + share * (this.right - curveLayout.left))) / 2;
  }

  /** A labelled line across the chart. */
  drawRule(y, label) {
    const { left } = curveLayout;
    return [
      svg("line", { class: "grid", x1: left, x2: this.right, y1: y, y2: y }),
      svg("text", { x: left - 10, y: y + 4, "text-anchor": "end" }, label),
    ];
  }

  /** Starts a part of the chart below the last, and returns its title. */
  drawTitle(title, height) {
    this.top = this.bottom + curveLayout.title;
    this.bottom = this.top + height;
    return svg("text", { class: "title", x: 16, y: this.top - 8 }, title);
  }

  drawSeries({ key, title, height, format, base }) {
    const values = this.steps.map((step) => step[key]);
    const axis = fitAxis(values.filter((value) => value !== null), base);
    const heading = this.drawTitle(title + (values.includes(null) ? " (shaded where not finite)" : ""), height);
    const y = (value) => Math.round(2 * (this.bottom - axis.place(value) * height)) / 2;
    const [line, dots, gaps] = [[], new Set(), new Set()];
    for (const [i, value] of values.entries()) {
      const x = this.x(this.steps[i].step);
      if (value === null) gaps.add(`M${x} ${this.top}V${this.bottom}`);
      else if (values[i - 1] != null) line.push(`L${x} ${y(value)}`);
      else if (values[i + 1] != null) line.push(`M${x} ${y(value)}`);
      else dots.add(`M${x} ${y(value)}h0`);
    }
    return svg(
      "g",
      { "data-series": key },
      heading,
      axis.ticks.flatMap((tick) => this.drawRule(y(tick), format(tick))),
      svg("path", { class: "gap", d: [...gaps].join("") }),
      svg("path", { class: "curve", d: line.join("") }),
      svg("path", { class: "dots", d: [...dots].join("") }),
    );
  }

  /** A row for each cause that occurred. */
  drawEvents() {
    const seen = Object.keys(causes).filter((name) => this.events.some((event) => event.cause === name));
    if (seen.length === 0) return [];
    const heading = this.drawTitle("Overflows", seen.length * curveLayout.eventRow);
    const row = (name, index) => {
      const y = this.top + (index + 0.5) * curveLayout.eventRow;
      const marks = this.events.filter((event) => event.cause === name).map(({ step }) => `M${this.x(step)} ${y}h0`);
      const path = svg("path", { class: `event ${causes[name].tone}`, d: [...new Set(marks)].join("") });
      return [...this.drawRule(y, name), path];
    };
    return [heading, ...seen.flatMap(row)];
  }

  draw() {
    this.right = Math.max(this.chart.getBoundingClientRect().width - curveLayout.right, curveLayout.left + 1);
    this.bottom = 0;
    const parts = [...this.series.map((series) => this.drawSeries(series)), ...this.drawEvents()];
    const label = (step) =>
      svg("text", { x: this.x(step), y: this.bottom + 20, "text-anchor": "middle" }, formatInteger(step));
    const ticks = roundTicks(this.steps[0].step, this.steps.at(-1).step, Math.ceil(this.right / 110), 1);
    this.cursor = svg("line", { class: "cursor", y1: curveLayout.title, y2: this.bottom });
    this.chart.style.height = `${this.bottom + curveLayout.foot}px`;
    this.chart.replaceChildren(this.cursor, ...parts, ...ticks.map(label));
    this.pick(this.picked);
  }

  pick(index) {
    this.picked = clamp(index, 0, this.steps.length - 1);
    const step = this.steps[this.picked];
    const event = this.eventAt.get(step.step);
    for (const end of ["x1", "x2"]) this.cursor.setAttribute(end, this.x(step.step));
    const facts = this.series.map(({ key, title, format }) => `${title.toLowerCase()} ${format(step[key])}`);
    byId("step").replaceChildren(
      html("b", {}, `Step ${formatInteger(step.step)}`),
      html("span", { class: "muted" }, ` · ${facts.join(" · ")} · rate ${formatNumber(step.lr)} `),
      ...(event ? [...describeEvent(event, this.actions), ` · ${event.action}`] : []),
    );
  }
}

function showRun(run, actions) {
  byId("run").hidden = byId("run-link").hidden = !run;
  if (!run) return;
  if (run.steps.length > 0) new Curves(run, actions);
  else byId("curves").parentElement.replaceChildren(html("p", { class: "readout muted" }, "No step was taken."));

  const eventRow = (event) => [describeEvent(event, actions), `step ${formatInteger(event.step)}, ${event.action}`];
  const widenedRow = (name) => [namedNode(name, actions), shorten(actions.find(name)?.op ?? "")];
  const { events, widened, policy } = run;
  const panels = [
    events.length > 0 && listPanel(`Overflows: ${formatCount(events.length, "step")}`, pairList(events.map(eventRow))),
    widened.length > 0 &&
      listPanel(`Widened to fp32: ${formatCount(widened.length, "node")}`, pairList(widened.map(widenedRow))),
    widened.length > 0 && listPanel("A file for --policy that keeps them so", html("pre", { tabindex: 0 }, policy)),
  ];
  byId("run-lists").append(...panels.filter(Boolean));
}
