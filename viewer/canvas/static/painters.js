// Draws the shapes of shapes.js on a 2D context, or writes them as SVG or PNG.
const FONT = 'Helvetica, Arial, "Liberation Sans", sans-serif';
const EXPORT_MARGIN = 24, LARGEST_PNG_SIDE = 16000, LARGEST_PNG_AREA = 6e7;

function outlineOf(shape) {
  if (shape.type === "path") return shape.data;
  const { x, y, width, height, radius: [a, b, c, d] } = shape;
  return `M${x + a},${y} H${x + width - b} q${b},0 ${b},${b} V${y + height - c} q0,${c} ${-c},${c} ` +
    `H${x + d} q${-d},0 ${-d},${-d} V${y + a} q0,${-a} ${a},${-a} Z`;
}

function paint(context, shapes, withText = true) {
  context.save();
  context.textBaseline = "middle";
  context.lineJoin = "round";
  for (const shape of shapes) {
    context.fillStyle = shape.fill ?? "transparent";
    context.setLineDash(shape.dash ?? []);
    if (shape.type !== "text") {
      shape.path ??= new Path2D(outlineOf(shape));
      if (shape.fill) context.fill(shape.path);
      if (shape.stroke) {
        Object.assign(context, { strokeStyle: shape.stroke, lineWidth: shape.lineWidth ?? 1 });
        context.stroke(shape.path);
      }
    } else if (withText) {
      context.font = `${shape.bold ? "600 " : ""}${shape.size}px ${FONT}`;
      context.textAlign = shape.align ?? "left";
      if (shape.halo) {
        Object.assign(context, { strokeStyle: shape.halo, lineWidth: 3 });
        context.strokeText(shape.words, shape.x, shape.y + 0.5, shape.room);
      }
      context.fillText(shape.words, shape.x, shape.y + 0.5, shape.room);
    }
  }
  context.restore();
}

function svgElement(tag, attributes, words) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) if (value !== undefined) made.setAttribute(name, value);
  // XML has no way to write most control characters.
  if (words) made.textContent = words.replace(/[\u0000-\u001f\ufffe\uffff]/g, " ");
  return made;
}

function svgOf(scene, shapes, theme) {
  const [width, height] = [scene.width, scene.height].map((side) => side + 2 * EXPORT_MARGIN);
  const origin = -EXPORT_MARGIN;
  const svg = svgElement("svg", { width, height, viewBox: `${origin} ${origin} ${width} ${height}`, "font-family": FONT });
  svg.append(svgElement("rect", { x: origin, y: origin, width, height, fill: theme.paper }));
  for (const shape of shapes) {
    svg.append(
      shape.type === "text"
        ? svgElement("text", {
            x: shape.x, y: shape.y, fill: shape.fill, "font-size": shape.size, "font-weight": shape.bold ? 600 : undefined,
            "text-anchor": { center: "middle", right: "end" }[shape.align], "dominant-baseline": "central",
          }, shape.words)
        : svgElement("path", {
            d: outlineOf(shape), fill: shape.fill ?? "none", stroke: shape.stroke,
            "stroke-width": shape.lineWidth, "stroke-dasharray": shape.dash?.join(" "),
          }),
    );
  }
  return new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
}

function pngOf(scene, shapes, theme) {
  const [width, height] = [scene.width, scene.height].map((side) => side + 2 * EXPORT_MARGIN);
  const scale = Math.min(2, LARGEST_PNG_SIDE / Math.max(width, height), Math.sqrt(LARGEST_PNG_AREA / (width * height)));
  const canvas = element("canvas", { width: Math.ceil(width * scale), height: Math.ceil(height * scale) });
  const context = canvas.getContext("2d");
  context.fillStyle = theme.paper;
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.setTransform(scale, 0, 0, scale, EXPORT_MARGIN * scale, EXPORT_MARGIN * scale);
  paint(context, shapes);
  return new Promise((resolve) => canvas.toBlob(resolve, "image/png"));
}
