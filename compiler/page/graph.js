// The graph: nested boxes that open and close, and the inspector beside them.

const boxSize = { width: 188, node: 34, captioned: 44, group: 46, title: 32, padding: 16 };
/** "Expand all" stops at this many boxes, and the first view at far fewer. */
const mostBoxes = { expanded: 2500, atFirst: 40 };

function panOnDrag(viewport) {
  let distance = 0;
  viewport.onpointerdown = () => (distance = 0);
  viewport.onpointermove = (event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    distance += Math.hypot(event.movementX, event.movementY);
    viewport.scrollBy(-event.movementX, -event.movementY);
  };
  // A box moves along with the pointer, so a drag that starts on one ends in a click on it.
  const ignoreDrag = (event) => event.detail > 0 && distance > 5 && event.stopPropagation();
  viewport.addEventListener("click", ignoreDrag, { capture: true });
}

class Graph {
  constructor(nodes, axis, actions) {
    Object.assign(this, { nodes, axis, actions, zoom: 1 });
    byId("show-all").onchange = () => this.rebuild();
    byId("expand").onclick = () => this.openUpTo(mostBoxes.expanded);
    byId("collapse").onclick = () => this.openUpTo(0);
    byId("zoom-in").onclick = () => this.zoomBy(1.25);
    byId("zoom-out").onclick = () => this.zoomBy(0.8);
    panOnDrag(byId("viewport"));
    byId("show-all").checked = !nodes.some((node) => node.floats);
    this.rebuild();
  }

  rebuild() {
    const showsAll = byId("show-all").checked;
    Object.assign(this, buildModules(this.nodes, (node) => showsAll || node.floats));
    this.openUpTo(mostBoxes.atFirst);
    this.select(this.root);
  }

  /** Opens as many whole levels as fit in `budget` boxes, and closes the rest. */
  openUpTo(budget) {
    this.opened = new Set([this.root]);
    let level = this.root.children;
    for (let boxes = level.length; level.length > 0; ) {
      const groups = level.filter((item) => item.children);
      level = groups.flatMap((group) => group.children);
      boxes += level.length;
      if (boxes > budget) break;
      groups.forEach((group) => this.opened.add(group));
    }
    this.draw();
    const first = this.root.children[0];
    byId("viewport").scrollTo(0, 0);
    if (first) this.centre(first);
  }

  zoomBy(factor) {
    const viewport = byId("viewport");
    const [x, y] = [viewport.clientWidth / 2, viewport.clientHeight / 2];
    const [left, top, before] = [viewport.scrollLeft + x, viewport.scrollTop + y, this.zoom];
    this.zoom = clamp(before * factor, 0.8 ** 6, 1.25 ** 2);
    byId("canvas").style.zoom = this.zoom;
    viewport.scrollTo((left * this.zoom) / before - x, (top * this.zoom) / before - y);
  }

  /** Where the middle of an item's top edge is in the window. */
  locate(item) {
    const { left, width, top } = item.element.getBoundingClientRect();
    return { x: left + width / 2, y: top };
  }

  moveTo(item, place) {
    const { x, y } = this.locate(item);
    byId("viewport").scrollBy(x - place.x, y - place.y);
  }

  centre(item) {
    const { left, top, width, height } = byId("viewport").getBoundingClientRect();
    this.moveTo(item, { x: left + width / 2, y: top + height / 2 });
  }

  toggle(group) {
    const place = this.locate(group);
    if (!this.opened.delete(group)) this.opened.add(group);
    this.draw();
    this.moveTo(group, place);
    group.button.focus({ preventScroll: true });
    this.select(group);
  }

  reveal(node) {
    if (!this.items.has(node)) {
      byId("show-all").checked = true;
      this.rebuild();
    }
    const item = this.items.get(node);
    for (let group = item.parent; group; group = group.parent) this.opened.add(group);
    this.draw();
    this.select(item);
    byId("graph").scrollIntoView({ block: "nearest" });
    this.centre(item);
    item.button.focus({ preventScroll: true });
  }

  draw() {
    const canvas = byId("canvas");
    const margin = 24;
    canvas.replaceChildren(...this.drawContents(this.root, margin, margin));
    canvas.style.width = `${this.root.width}px`;
    canvas.style.height = `${this.root.height}px`;
    this.selected?.element?.classList.add("selected");
  }

  /** The elements inside an open group, whose size this sets. */
  drawContents(group, top, padding) {
    const elements = group.children.map((child) => this.drawItem(child));
    const { width, height, lines, heads, back } = layOut(group.children);
    group.width = width + 2 * padding;
    group.height = top + height + padding;
    for (const child of group.children)
      child.element.style.cssText = `left: ${padding + child.left}px; top: ${top + child.top}px;
        width: ${child.width}px; height: ${child.height}px`;
    const edges = svg(
      "svg",
      { width: 1, height: 1, style: `left: ${padding}px; top: ${top}px`, "aria-hidden": true },
      svg("path", { d: lines }),
      svg("path", { d: back, class: "back" }),
      svg("path", { d: heads, class: "heads" }),
    );
    return [edges, ...elements];
  }

  drawItem(item) {
    const { node } = item;
    const label = shorten(item.label);
    const title = (name, aside) =>
      html("span", { class: "title" }, html("b", {}, name), html("small", {}, aside));
    item.width = boxSize.width;
    if (node) {
      item.height = label ? boxSize.captioned : boxSize.node;
      item.button = html(
        "button",
        {
          type: "button",
          class: `box node ${toneOf(node)}`,
          title: shorten(node.name),
          click: () => this.select(item),
        },
        title(shorten(node.op), node.floats && node.precision),
        label ? html("span", { class: "caption" }, label) : null,
      );
      return (item.element = item.button);
    }
    const isOpen = this.opened.has(item);
    item.button = html(
      "button",
      {
        type: "button",
        class: isOpen ? "opener" : "box closed",
        "aria-expanded": isOpen,
        title: label,
        click: () => this.toggle(item),
      },
      title(label, formatInteger(item.size)),
      !isOpen && shareBar(item.sizes),
    );
    if (isOpen) {
      const contents = this.drawContents(item, boxSize.title, boxSize.padding);
      return (item.element = html("div", { class: "box open" }, item.button, contents));
    }
    item.height = boxSize.group;
    return (item.element = item.button);
  }

  select(item) {
    this.selected?.element?.classList.remove("selected");
    this.selected = item;
    item.element?.classList.add("selected");
    const parts = item.node ? this.describeNode(item.node) : this.describeGroup(item);
    byId("inspector").replaceChildren(html("div", {}, ...parts));
  }

  describeGroup(group) {
    const reasons = reasonList(nodesIn(group), this.actions.search);
    const { half, full } = group.sizes;
    return [
      html("h3", {}, shorten(group.path ?? group.label) || "The whole model"),
      html("p", { class: "muted" }, `${formatCount(half, "node")} in half precision, ${formatInteger(full)} in fp32`),
      shareBar(group.sizes),
      group === this.root || !reasons ? null : [html("h4", {}, "Kept in fp32 because"), reasons],
      group === this.root && [
        html("h4", {}, "Getting around"),
        html("p", {}, "Click a module to open or close it, and a node to see why it has its precision. Drag to pan. Tab and Enter work too."),
      ],
    ];
  }

  describeNode(node) {
    const mostLinks = 12;
    const links = (heading, nodes) =>
      nodes.length > 0 && [
        html("h4", {}, heading),
        ...nodes.slice(0, mostLinks).map((other) => nodeLink(other, this.actions.reveal)),
        nodes.length > mostLinks && `and ${formatInteger(nodes.length - mostLinks)} more`,
      ];
    return [
      html("h3", {}, shorten(node.name)),
      html("p", {}, precisionTag(node), " ", shorten(node.op)),
      html("h4", {}, `Reason (${node.basis})`),
      html("p", {}, node.reason),
      "largest" in node && [html("h4", {}, "Observed"), formatRange(node), this.axis.gauge(node)],
      links("Reads", node.inputs.map((index) => this.nodes[index])),
      links("Read by", this.nodes.filter((other) => other.inputs.includes(node.index))),
    ];
  }
}
