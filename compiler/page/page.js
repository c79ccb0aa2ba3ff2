// Starts the page.

function followTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const { dataset } = document.documentElement;
  const setDark = (isDark) => {
    dataset.theme = isDark ? "dark" : "light";
    byId("theme").textContent = isDark ? "Light" : "Dark";
  };
  system.onchange = () => setDark(system.matches);
  byId("theme").onclick = () => setDark(dataset.theme !== "dark");
  setDark(system.matches);
}

function start(report) {
  report.nodes.forEach((node, index) => (node.index = index));
  const byName = new Map(report.nodes.map((node) => [node.name, node]));
  const actions = {
    find: (name) => byName.get(name),
    reveal: (node) => graph.reveal(node),
    // A run also names inputs, and the loss that demi adds.
    revealNamed: (name) => byName.has(name) && graph.reveal(byName.get(name)),
    search: (reason) => table.searchReason(reason),
  };
  followTheme();
  showSummary(report, actions);
  showRun(report.run, actions);
  showRanges(report, actions);
  const axis = new RangeAxis(report.precision);
  const graph = new Graph(report.nodes, axis, actions);
  const table = new Table(report.nodes, axis, actions);
}

start(JSON.parse(byId("report").textContent));
