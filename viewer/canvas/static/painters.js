// Draws the shapes of shapes.js on a 2D context, or writes them as SVG or PNG.
const FONT = 'Helvetica, Arial, "Liberation Sans", sans-serif';
const EXPORT_MARGIN = 24, LARGEST_PNG_SIDE = 16000, LARGEST_PNG_AREA = 6e7;

const fontOf = ({ bold, size }) => `${bold ? "600 " : ""}${size}px ${FONT}`;
const ruler = document.createElement("canvas").getContext("2d");

function textWidth(shape) {
  ruler.font = fontOf(shape);
  return ruler.measureText(shape.words).width;
}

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
      context.font = fontOf(shape);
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

// What an export holds: the picture, its legend, and bounds that cut off no label.
function sheetOf(scene, picture, theme) {
  const shapes = [...picture, ...legendShapes(scene, { x: 0, y: 0, width: scene.width, height: scene.height }, theme)];
  const texts = shapes.filter((shape) => shape.type === "text" && !shape.room).map((shape) => {
    const width = textWidth(shape);
    return { x: shape.x - width * ({ center: 0.5, right: 1 }[shape.align] ?? 0), y: shape.y, width, height: 0 };
  });
  const { x, y, width, height } = boundsOf([{ x: 0, y: 0, width: scene.width, height: scene.height }, ...texts]);
  return {
    shapes, paper: theme.paper, x: x - EXPORT_MARGIN, y: y - EXPORT_MARGIN,
    width: Math.ceil(width) + 2 * EXPORT_MARGIN, height: Math.ceil(height) + 2 * EXPORT_MARGIN,
  };
}

function svgOf({ shapes, paper, x, y, width, height }) {
  const svg = svgElement("svg", {
    width, height, viewBox: `${x} ${y} ${width} ${height}`, "font-family": FONT, "stroke-linejoin": "round",
  });
  svg.append(svgElement("rect", { x, y, width, height, fill: paper }));
  for (const shape of shapes) {
    svg.append(
      shape.type === "text"
        ? svgElement("text", {
            x: shape.x, y: shape.y, fill: shape.fill, "font-size": shape.size, "font-weight": shape.bold ? 600 : undefined,
            "text-anchor": { center: "middle", right: "end" }[shape.align], "dominant-baseline": "central",
            ...(shape.halo && { stroke: shape.halo, "stroke-width": 3, "paint-order": "stroke" }),
            ...(textWidth(shape) > shape.room && { textLength: shape.room, lengthAdjust: "spacingAndGlyphs" }),
          }, shape.words)
        : svgElement("path", {
            d: outlineOf(shape), fill: shape.fill ?? "none", stroke: shape.stroke,
            "stroke-width": shape.lineWidth, "stroke-dasharray": shape.dash?.join(" "),
          }),
    );
  }
  return new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
}

function pngOf({ shapes, paper, x, y, width, height }) {
  const scale = Math.min(2, LARGEST_PNG_SIDE / Math.max(width, height), Math.sqrt(LARGEST_PNG_AREA / (width * height)));
  const canvas = element("canvas", { width: Math.ceil(width * scale), height: Math.ceil(height * scale) });
  const context = canvas.getContext("2d");
  context.fillStyle = paper;
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.setTransform(scale, 0, 0, scale, -x * scale, -y * scale);
  paint(context, shapes);
  return new Promise((resolve) => canvas.toBlob(resolve, "image/png"));
}
