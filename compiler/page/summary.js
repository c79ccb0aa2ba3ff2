// The headline figures, the messages, and the short lists under them.

function figure(name, value, detail, bar) {
  return html(
    "div",
    { class: "panel" },
    html("dt", {}, name),
    html("dd", {}, html("div", { class: "value" }, value), html("div", { class: "muted" }, detail), bar),
  );
}

function listFigures(report) {
  const { precision, half_flop_share: share, casts, kernels, weight_bytes: weights, calibration } = report;
  const sizes = { half: 0, full: 0, idle: 0 };
  for (const node of report.nodes) ++sizes[toneOf(node)];
  const { half, full } = sizes;
  const type = precision === "fp32" ? "half precision" : precision;
  const figures = [
    figure(`FLOPs in ${type}`, formatShare(share), "of products and convolutions", shareBar({ half: share, full: 1 - share })),
    figure(`Nodes in ${type}`, formatInteger(half), `and ${formatInteger(full)} in fp32`, shareBar({ half, full })),
    figure(
      "Casts",
      formatInteger(casts.standalone),
      `${formatInteger(casts.eliminated)} eliminated` + (kernels ? `, ${formatInteger(casts.fused)} fused` : ""),
    ),
  ];
  if (weights)
    figures.push(figure("Weights", formatBytes(weights.after), `from ${formatBytes(weights.before)}`));
  if (kernels) {
    const { generated, library } = kernels;
    const detail = `${formatInteger(generated)} generated, ${formatInteger(library)} library`;
    figures.push(figure("Kernels", formatInteger(generated + library), detail));
    figures.push(figure("Peak memory", formatBytes(report.peak_bytes), "state and scratch"));
    const again = report.recomputation;
    if (again?.launches > 0)
      figures.push(figure("Nodes recomputed", formatInteger(again.nodes.length), `${formatShare(again.extra_flop_share)} more FLOPs`));
  }
  if (calibration) {
    const errors = calibration.outputs.map((output) => output.error);
    const worst = errors.includes(null) ? null : errors.reduce((a, b) => Math.max(a, b), 0);
    const detail = `of ${formatShare(calibration.tolerance)} allowed; ${formatCount(calibration.widened, "node")} widened`;
    figures.push(figure("Largest error", formatShare(worst), detail));
  }
  if (report.run) {
    const skipped = report.run.events.filter((event) => event.action === "skipped").length;
    const detail = `${formatInteger(skipped)} skipped, ${formatCount(report.run.widened.length, "node")} widened`;
    figures.push(figure("Steps", formatInteger(report.run.step_count), detail));
  }
  return figures;
}

function listMessages(report) {
  const message = (kind) => (text) =>
    html("p", { class: `message ${kind.toLowerCase()}` }, html("b", {}, kind), text);
  const notes = [...report.notes];
  if (!report.kernels && !report.calibration && report.casts.naive > 0)
    notes.unshift(`with no calibration data, activations were assumed to fit ${report.precision}`);
  const warnings = [...new Set([...report.warnings, ...(report.run?.warnings ?? [])])];
  return [...warnings.map(message("Warning")), ...notes.map(message("Note"))];
}

function listPanels(report, actions) {
  const { calibration, trained = [], untrained = [] } = report;
  const weightList = (weights) =>
    weights.length > 0 &&
    pairList(weights.map((weight) => [shorten(weight.name), weight.reason ?? formatCount(weight.elements, "value")]));
  const outputRow = ({ name, first_error: first, error }) => [
    shorten(name),
    first === error ? formatShare(error) : `${formatShare(first)} → ${formatShare(error)}`,
  ];
  return [
    listPanel("Kept in fp32 because", reasonList(report.nodes, actions.search)),
    calibration &&
      listPanel("Error of each output", pairList(calibration.outputs.map(outputRow))),
    listPanel(`Trained: ${formatCount(trained.length, "tensor")}`, weightList(trained)),
    listPanel(`Not trained: ${formatCount(untrained.length, "tensor")}`, weightList(untrained)),
  ].filter(Boolean);
}

function showSummary(report, actions) {
  const verb = report.run ? "Trained in" : report.kernels ? "Compiled in" : "Converted to";
  const precision = report.precision === "fp32" ? "fp32" : `mixed ${report.precision}`;
  document.title = `${report.model} · demi`;
  byId("model").append(report.model);
  byId("subtitle").append(`${verb} ${precision} · ${formatCount(report.nodes.length, "node")}`);
  byId("figures").append(...listFigures(report));
  byId("messages").append(...listMessages(report));
  byId("lists").append(...listPanels(report, actions));
  for (const legend of document.querySelectorAll(".legend"))
    legend.append(...[...new Set([report.precision, "fp32"])].map((precision) => precisionTag({ floats: true, precision })));
}
