// What a scene's colours and lines mean: under the canvas, and under an exported picture.
const LEGEND_ROW = 18, LEGEND_GAP = 14, NARROWEST_LEGEND = 320;

function legendOf(scene) {
  const coloured = scene.boxes.some((box) => box.colour && !box.mark);
  const kinds = new Set(scene.links.map((link) => link.kind).filter((kind) => kind in DASHES));
  if (scene.links.some((link) => link.hidden)) kinds.add("far");
  return [
    ...(coloured ? scene.legend : []).map(([colour, meaning]) => ({ colour, meaning })),
    ...[...kinds].map((kind) => ({ kind, meaning: kind === "implied" ? "not a data edge" : `${kind} edge` })),
  ];
}

function legendElement({ colour, kind, meaning }) {
  return element("span", {}, element("i", colour ? { style: `background:${colour}` } : { class: `fx-edge-${kind}` }), meaning);
}

// In rows under `picture`, wrapped to its width.
function legendShapes(scene, picture, theme) {
  const right = picture.x + Math.max(picture.width, NARROWEST_LEGEND);
  let [x, y] = [picture.x, picture.y + picture.height + 1.5 * LEGEND_ROW];
  return legendOf(scene).flatMap(({ colour, kind, meaning }) => {
    const sampleWidth = colour ? 9 : 24;
    const width = sampleWidth + 5 + textWidth({ words: meaning, size: SMALL_FONT });
    if (x + width > right) [x, y] = [picture.x, y + LEGEND_ROW];
    const left = x, points = [[x, y], [x + sampleWidth, y]];
    x += width + LEGEND_GAP;
    const sample = colour ? [rect(left, y - 4.5, 9, 9, { fill: colour, radius: [2, 2, 2, 2] })]
      : kind === "far" ? bandShapes([{ points }], theme)
      : [{ type: "path", data: `M${points.join(" L")}`, stroke: theme.edge, dash: DASHES[kind] }];
    return [...sample, text(meaning, left + sampleWidth + 5, y, SMALL_FONT, theme.soft)];
  });
}
