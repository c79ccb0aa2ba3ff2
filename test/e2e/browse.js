// Uses a report's page as a reader would, and adds what it finds to the page, as JSON.

addEventListener("load", () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const names = () => all("tbody .link").map((link) => link.textContent);
  const found = { errors, rows: names() };

  const search = document.getElementById("search");
  search.value = "RELU";
  search.dispatchEvent(new Event("input"));
  found.searched = names();
  for (const id of ["collapse", "zoom-out", "zoom-in", "theme", "expand"]) document.getElementById(id).click();
  all("tbody .link")[0]?.click();
  found.inspected = all("#inspector h3")[0]?.textContent;

  const boxes = all("button.box").map((box) => box.getBoundingClientRect());
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  found.boxes = boxes.length;
  found.overlaps = boxes.filter((a) => boxes.some((b) => a !== b && overlap(a, b))).length;
  found.images = document.images.length;

  // The charts are drawn once they have a size.
  const readCharts = () => {
    const texts = (selector) => all(selector).map((element) => element.textContent);
    const paths = all(".chart path").map((path) => path.getAttribute("d"));
    found.badPaths = paths.filter((path) => /NaN|Infinity|undefined/.test(path));
    found.titles = texts("#curves .title, #ranges h3");
    found.runLists = texts("#run-lists .panel > :last-child");
    found.gaps = all("[data-series=loss] .gap")[0]?.getAttribute("d").split("M").length - 1;
    document.getElementById("curves").dispatchEvent(new KeyboardEvent("keydown", { key: "Home" }));
    found.firstStep = document.getElementById("step").textContent;
    found.warnings = texts(".message.warning");
    return JSON.stringify(found);
  };

  const output = Object.assign(document.createElement("pre"), { id: "found" });
  setTimeout(() => document.body.appendChild(output).append(readCharts()), 500);
});
