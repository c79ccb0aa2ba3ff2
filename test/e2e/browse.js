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

  const output = Object.assign(document.createElement("pre"), { id: "found" });
  setTimeout(() => document.body.appendChild(output).append(JSON.stringify(found)), 500);
});
