// The table of nodes, which is searched and sorted whole and shown a page at a time.

const rowsPerPage = 50;

class Table {
  constructor(nodes, axis, actions) {
    Object.assign(this, { nodes, direction: 0 });
    const text = (title, width, key) => ({ title, width, key, cell: (node) => shorten(key(node)) });
    this.columns = [
      { ...text("Name", "32%", (node) => node.name), cell: (node) => nodeLink(node, actions.reveal) },
      text("Op", "160px", (node) => node.op),
      { ...text("Precision", "96px", precisionOf), cell: precisionTag },
      text("Basis", "88px", (node) => node.basis),
      text("Reason", "auto", (node) => node.reason),
    ];
    if (nodes.some((node) => node.largest > 0))
      this.columns.push({
        title: "Observed",
        width: "150px",
        key: (node) => -(node.largest ?? -1),
        cell: (node) => "largest" in node && [formatRange(node), axis.gauge(node)],
      });
    for (const column of this.columns) {
      const button = html("button", { type: "button", click: () => this.sortBy(column) }, column.title);
      column.header = html("th", { scope: "col", style: `width: ${column.width}` }, button);
      byId("table").tHead.rows[0].append(column.header);
    }

    this.filters = { precision: precisionOf, basis: (node) => node.basis };
    for (const [id, key] of Object.entries(this.filters)) {
      byId(id).append(...[...new Set(nodes.map(key))].sort().map((value) => html("option", {}, value)));
      byId(id).onchange = () => this.filter();
    }
    byId("search").oninput = () => this.filter();
    byId("previous").onclick = () => this.showFrom(this.first - rowsPerPage);
    byId("next").onclick = () => this.showFrom(this.first + rowsPerPage);
    document.addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target === byId("search")) return;
      event.preventDefault();
      this.focus();
    });
    this.filter();
  }

  focus() {
    byId("nodes").scrollIntoView();
    byId("search").focus({ preventScroll: true });
  }

  /** Lists the FP32 nodes that have this reason. */
  searchReason(reason) {
    byId("search").value = `"${reason}"`;
    byId("precision").value = "fp32";
    byId("basis").value = "";
    this.filter();
    this.focus();
  }

  /** Up, then down, then back to the graph's order. */
  sortBy(column) {
    this.sorted?.header.removeAttribute("aria-sort");
    this.direction = column !== this.sorted || this.direction === 0 ? 1 : this.direction === 1 ? -1 : 0;
    this.sorted = column;
    if (this.direction) column.header.setAttribute("aria-sort", this.direction > 0 ? "ascending" : "descending");
    this.filter();
  }

  /** A node must hold every word of the search, or the whole of it if that is in quotes. */
  filter() {
    const query = byId("search").value.trim().toLowerCase();
    const words = /^".*"$/s.test(query) ? [query.slice(1, -1)] : query.split(/\s+/);
    const wanted = Object.entries(this.filters).map(([id, key]) => [byId(id).value, key]);
    const textOf = (node) =>
      (node.text ??= [node.name, node.module, node.op, precisionOf(node), node.basis, node.reason]
        .join("\n")
        .toLowerCase());
    this.matches = this.nodes.filter(
      (node) =>
        wanted.every(([value, key]) => !value || key(node) === value) &&
        (!query || words.every((word) => textOf(node).includes(word))),
    );
    if (this.direction) {
      const { key } = this.sorted;
      this.matches.sort((a, b) => this.direction * ((key(a) > key(b)) - (key(a) < key(b))));
    }
    this.showFrom(0);
  }

  showFrom(first) {
    const shown = this.matches.slice(first, first + rowsPerPage);
    const row = (node) => html("tr", {}, this.columns.map((column) => html("td", {}, column.cell(node))));
    this.first = first;
    byId("table").tBodies[0].replaceChildren(...shown.map(row));
    byId("previous").disabled = first === 0;
    byId("next").disabled = first + shown.length >= this.matches.length;
    byId("count").textContent = shown.length
      ? `${formatInteger(first + 1)}–${formatInteger(first + shown.length)} of ${formatCount(this.matches.length, "node")}`
      : "No node matches";
  }
}
