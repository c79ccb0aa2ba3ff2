// Lays sibling boxes out in rows, from top to bottom, after Sugiyama.

const gap = { across: 16, down: 26 };

/** Each box's row: below its sources, and no higher than it needs to be if it has none. */
function assignRows(boxes, edges) {
  const rows = new Map(boxes.map((box) => [box, 0]));
  for (const [source, reader] of edges)
    rows.set(reader, Math.max(rows.get(reader), rows.get(source) + 1));
  const fed = new Set(edges.map(([, reader]) => reader));
  const lowest = new Map();
  for (const [source, reader] of edges)
    if (!fed.has(source)) lowest.set(source, Math.min(lowest.get(source) ?? Infinity, rows.get(reader) - 1));
  return new Map([...rows, ...lowest]);
}

/**
 * Rows of slots, each linked to slots in the rows next to it. A slot holds a box, or is a lane
 * that all the long edges of one source share.
 */
function makeSlots(boxes, edges) {
  const rows = [];
  const addSlot = (row, box) => {
    const slot = { box, row, width: box?.width ?? 0, x: 0, above: [], below: [] };
    (rows[row] ??= []).push(slot);
    return slot;
  };
  const link = (upper, lower) => {
    upper.below.push(lower);
    lower.above.push(upper);
    return lower;
  };
  const slots = new Map([...assignRows(boxes, edges)].map(([box, row]) => [box, addSlot(row, box)]));
  for (const [source, reader] of edges) {
    let slot = slots.get(source);
    while (slot.row + 1 < slots.get(reader).row) slot = slot.lane ??= link(slot, addSlot(slot.row + 1));
    link(slot, slots.get(reader));
  }
  return rows.filter(Boolean);
}

/** Moves a row's slots as near to their neighbours as they can be without overlapping. */
function settle(row, side) {
  for (const slot of row) {
    const near = slot[side].length ? slot[side] : [slot];
    slot.wish = near.reduce((sum, other) => sum + other.x, 0) / near.length;
  }
  row.sort((a, b) => a.wish - b.wish);
  // Least squares in a fixed order: slots that collide move as one block.
  const blocks = [];
  let offset = 0;
  for (const slot of row) {
    slot.offset = offset + slot.width / 2;
    offset += slot.width + gap.across;
    const weight = slot[side].length ? 1 : 0.01;
    let block = { slots: [slot], weight, shift: slot.wish - slot.offset };
    while (blocks.length && blocks.at(-1).shift > block.shift) {
      const left = blocks.pop();
      const weight = left.weight + block.weight;
      const shift = (left.shift * left.weight + block.shift * block.weight) / weight;
      block = { slots: left.slots.concat(block.slots), weight, shift };
    }
    blocks.push(block);
  }
  for (const { slots, shift } of blocks) for (const slot of slots) slot.x = shift + slot.offset;
}

function drawEdges(slots) {
  let [lines, heads] = ["", ""];
  for (const slot of slots) {
    for (const [i, upper] of slot.above.sort((a, b) => a.x - b.x).entries()) {
      const spread = Math.min(18, slot.width / (slot.above.length + 1));
      const x = slot.x + (i - (slot.above.length - 1) / 2) * spread;
      const end = slot.top - (slot.box ? 5 : 0);
      const middle = (upper.bottom + end) / 2;
      lines += `M${upper.x} ${upper.top + (upper.box?.height ?? 0)}V${upper.bottom}`;
      lines += `C${upper.x} ${middle} ${x} ${middle} ${x} ${end}`;
      if (slot.box) heads += `M${x} ${slot.top}l-3.5 -6h7z`;
    }
  }
  return { lines, heads };
}

/**
 * Sets `left` and `top` on boxes that have `width`, `height`, `position` and `sources`. Returns
 * the size of the whole, and SVG paths for its edges.
 */
function layOut(boxes) {
  const all = boxes.flatMap((box) => [...box.sources].map((source) => [source, box]));
  const isForward = ([source, reader]) => source.position < reader.position;
  const rows = makeSlots(boxes, all.filter(isForward));
  for (let sweep = 0; sweep < 4; ++sweep) {
    rows.forEach((row) => settle(row, "above"));
    [...rows].reverse().forEach((row) => settle(row, "below"));
  }

  const slots = rows.flat();
  const left = Math.min(...slots.map((slot) => slot.x - slot.width / 2));
  let [width, top] = [0, 0];
  for (const row of rows) {
    const bottom = top + Math.max(...row.map((slot) => slot.box?.height ?? 0));
    for (const slot of row) {
      Object.assign(slot, { x: Math.round(slot.x - left), top, bottom });
      if (slot.box) Object.assign(slot.box, { left: slot.x - slot.width / 2, top });
      width = Math.max(width, slot.x + slot.width / 2);
    }
    top = bottom + gap.down;
  }

  // A module that runs more than once can feed one that it also reads.
  const side = (box) => [box.left + box.width, box.top + 14];
  const back = all.filter((edge) => !isForward(edge)).map((edge) => {
    const [[x0, y0], [x1, y1]] = edge.map(side);
    return `M${x0} ${y0}C${x0 + 20} ${y0} ${x1 + 20} ${y1} ${x1} ${y1}`;
  });
  return { width, height: Math.max(top - gap.down, 0), back: back.join(""), ...drawEdges(slots) };
}
