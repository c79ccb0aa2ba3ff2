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
  const actions = {
    reveal: (node) => graph.reveal(node),
    search: (reason) => table.searchReason(reason),
  };
  followTheme();
  showSummary(report, actions);
  const ranges = new Ranges(report, actions);
  const graph = new Graph(report.nodes, ranges, actions);
  const table = new Table(report.nodes, ranges, actions);
}

start(JSON.parse(byId("report").textContent));
