// The tree of modules. An item is a group, which has `children`, or stands for one `node`.

/** A larger group is cut into runs, so that no view has too many boxes to read or to lay out. */
const mostChildren = 100;

function nodesIn(item) {
  return item.node ? [item.node] : item.children.flatMap(nodesIn);
}

function groupByModule(nodes) {
  const root = { label: "", children: [] };
  const groups = new Map([["", root]]);
  const findGroup = (path) => {
    if (!groups.has(path)) {
      const slash = path.lastIndexOf("/");
      groups.set(path, { label: path.slice(slash + 1), path, children: [] });
      findGroup(path.slice(0, Math.max(slash, 0))).children.push(groups.get(path));
    }
    return groups.get(path);
  };
  for (const node of nodes)
    findGroup(node.module).children.push({ label: "", node, last: node.index });
  return root;
}

function cutIntoRuns(items) {
  let runs = items;
  for (let span = mostChildren / 2; runs.length > mostChildren; span *= mostChildren / 2) {
    const parts = runs;
    runs = Array.from({ length: Math.ceil(items.length / span) }, (_, i) => ({
      label: `${formatInteger(i * span + 1)}–${formatInteger(Math.min((i + 1) * span, items.length))}`,
      children: parts.slice((i * mostChildren) / 2, ((i + 1) * mostChildren) / 2),
    }));
  }
  return runs;
}

/** Orders children by when they finish, and dissolves groups that have only one. */
function tidy(group) {
  const children = group.children.map((child) => {
    if (child.node || tidy(child).children.length > 1) return child;
    const [only] = child.children;
    return { ...only, label: only.label ? `${child.label}/${only.label}` : child.label };
  });
  children.sort((a, b) => a.last - b.last);
  group.last = children.at(-1)?.last;
  group.children = cutIntoRuns(children);
  return group;
}

/** Sets parents, depths and sizes, and notes each node's item in `items`. */
function survey(item, items, depth = 0) {
  Object.assign(item, { depth, sources: new Set(), sizes: { half: 0, full: 0, idle: 0 } });
  if (item.node) {
    items.set(item.node, item);
    item.sizes[toneOf(item.node)] = 1;
  }
  for (const [position, child] of (item.children ?? []).entries()) {
    survey(Object.assign(child, { parent: item, position }), items, depth + 1);
    for (const tone in item.sizes) item.sizes[tone] += child.sizes[tone];
  }
  item.size = item.sizes.half + item.sizes.full + item.sizes.idle;
}

/** An edge joins the two siblings that hold its ends. */
function connect(source, reader) {
  while (source.depth > reader.depth) source = source.parent;
  while (reader.depth > source.depth) reader = reader.parent;
  while (source.parent !== reader.parent) [source, reader] = [source.parent, reader.parent];
  if (source !== reader) reader.sources.add(source);
}

/** The tree of the nodes that `isShown` accepts, and each one's item. */
function buildModules(nodes, isShown) {
  const root = tidy(groupByModule(nodes.filter(isShown)));
  const items = new Map();
  survey(root, items);

  // Edges pass through hidden nodes, unless those take only a shape from them.
  const mostPassed = 8;
  const passed = [];
  for (const node of nodes) {
    const item = items.get(node);
    const sources = [...new Set(node.inputs.flatMap((input) => passed[input]))];
    if (item) sources.forEach((source) => connect(source, item));
    const readsShape = node.op === "Shape" || node.op === "Size";
    passed.push(item ? [item] : readsShape ? [] : sources.slice(0, mostPassed));
  }
  return { root, items };
}
