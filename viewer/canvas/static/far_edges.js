// The hidden edges of the selected box. The layout left no room for them, so they leave by a box's side and run
// around the picture as a band with square corners, which no other edge does.
const FAR_STEP = 13, FAR_BAND = 6, DETOUR_COST = 300;

const entryOf = (box) => box.y + 7;
const exitOf = (box) => box.y + box.height - 6;

function bandShapes(lines, theme) {
  const data = (points) => `M${points.join(" L")}`;
  return [
    { type: "path", data: lines.map(({ points }) => data(points)).join(" "), stroke: theme.farBand, lineWidth: FAR_BAND },
    ...lines.map(({ points, kind }) => ({ type: "path", data: data(points), stroke: theme.far, dash: DASHES[kind] })),
  ];
}

// From the side of `box` to the lane, over the top of any boxes in between.
function wayToLane(box, y, lane, boxes) {
  const side = lane > box.x ? 1 : -1;
  const x = side > 0 ? box.x + box.width : box.x;
  const between = boxes.filter((other) => (other.x - box.x) * side > 0 && other.y < y + FAR_BAND && other.y + other.height > y - FAR_BAND);
  if (!between.length) return [[x, y], [lane, y]];
  const [turn, over] = [x + side * FAR_STEP, Math.min(...between.map((other) => other.y)) - FAR_BAND - 1];
  return [[x, y], [turn, y], [turn, over], [lane, over]];
}

function farEndsText(word, ends) {
  if (ends.length > 1) return `${word} ${ends.length} boxes`;
  return ends.length ? `${word} ${ends[0].title.replace(/^\+ +/, "")}` : "";
}

// A tag on the band, which starts at the point and extends to the left (-1) or the right (1).
function farTagShapes(words, [x, y], outward, theme) {
  const label = text(words, 0, y, SMALL_FONT, theme.far, { align: "center", bold: true });
  const width = textWidth(label) + 10;
  label.x = x + outward * (1.5 * FAR_STEP + width / 2);
  const style = { fill: theme.paper, stroke: theme.far, radius: [0, 0, 0, 0], isTag: true };
  return [rect(label.x - width / 2, y - 8, width, 16, style), label];
}

function farEdgeShapes(scene, boxes, theme, selectedId) {
  const edges = scene.links
    .filter((link) => link.hidden && (link.source === selectedId || link.target === selectedId))
    .map(({ source, target, kind }) => ({ source: boxes.get(source), target: boxes.get(target), kind }));
  if (!edges.length) return [];
  const selected = boxes.get(selectedId);
  const ends = [...new Set(edges.flatMap(({ source, target }) => [source, target]))];
  const span = boundsOf(ends);
  const passed = scene.boxes.filter((box) => box.y < span.y + span.height && box.y + box.height > span.y - 2 * FAR_STEP);
  const around = boundsOf(passed);
  const lanes = [around.x - 1.5 * FAR_STEP, around.x + around.width + 1.5 * FAR_STEP];
  const [leftCost, rightCost] = lanes.map((x) => ends.reduce((sum, box) =>
    sum + Math.abs(x - box.x - box.width / 2) + DETOUR_COST * (wayToLane(box, box.y + box.height / 2, x, passed).length > 2), 0));
  const onLeft = leftCost <= rightCost;
  const lane = lanes[onLeft ? 0 : 1];
  const outward = onLeft ? -1 : 1;
  const lines = edges.map(({ source, target, kind }) => {
    const arrival = wayToLane(target, entryOf(target), lane, passed).reverse();
    // The selection's ring would hide the arrow.
    const tip = [arrival.at(-1)[0] + outward * (target === selected ? 5 : 0), arrival.pop()[1]];
    const base = [tip[0] + outward * 7, tip[1]];
    return { kind, arrow: [base, tip], points: [...wayToLane(source, exitOf(source), lane, passed), ...arrival, base] };
  });
  const label = [
    farEndsText("from", edges.filter(({ target }) => target === selected).map(({ source }) => source)),
    farEndsText("to", edges.filter(({ source }) => source === selected).map(({ target }) => target)),
  ].filter(Boolean).join(", ");
  const level = (edges.some(({ target }) => target === selected) ? entryOf : exitOf)(selected);
  return [
    ...bandShapes(lines, theme),
    ...lines.map(({ arrow }) => arrowhead(arrow, 1.3, theme.far)),
    ...farTagShapes(label, wayToLane(selected, level, lane, passed).at(-2), outward, theme),
  ];
}
