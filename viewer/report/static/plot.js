// The report's memory plot. plotly.js alone would be larger than the whole report.
const MARGIN = { left: 62, right: 12, top: 22, bottom: 30 };
const MARK_SIGNS = { error: "●", warning: "▲", info: "■" };

function drawPlot(figure, plot, onMark) {
  const { bytesText, element, svgElement } = fxlensCanvas;
  const atLeast = plot.is_lower_bound ? "at least " : "";
  const title = `Bytes alive on top of the resident inputs${plot.is_lower_bound ? " (a lower bound)" : ""}${plot.inductor.length ? "; dashed: Inductor's estimate" : ""}`;
  const readout = element("span", { class: "soft" });
  const svg = svgElement("svg", { role: "img", "aria-label": title });
  figure.replaceChildren(element("figcaption", {}, element("b", {}, title), readout), svg);

  const { width, height } = svg.getBoundingClientRect();
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const top = Math.max(1, ...[...plot.points, ...plot.inductor].map(([, bytes]) => bytes));
  const x = (position) => MARGIN.left + ((right - MARGIN.left) * (position + 0.5)) / plot.nodes;
  const y = (bytes) => bottom - ((bottom - MARGIN.top) * bytes) / top;
  const add = (...parts) => svg.appendChild(svgElement(...parts));
  const steps = (points) =>
    points.map(([at, bytes], index) => `V${y(bytes)}H${index + 1 < points.length ? x((at + points[index + 1][0]) / 2) : right}`).join("");

  for (let bytes = 0, step = Math.max(1, 2 ** Math.ceil(Math.log2(top / 5))); bytes <= top; bytes += step) {
    add("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(bytes), y2: y(bytes) });
    add("text", { x: MARGIN.left - 6, y: y(bytes) + 4, "text-anchor": "end" }, bytesText(bytes));
  }
  const decade = 10 ** Math.max(0, Math.floor(Math.log10(plot.nodes / 8)));
  const every = decade * [1, 2, 5, 10].find((times) => plot.nodes / (decade * times) <= 8);
  for (let at = 0; at < plot.nodes; at += every) {
    add("text", { x: x(at), y: height - 3, "text-anchor": "middle" }, at ? at.toLocaleString("en") : "node 0");
  }
  add("path", { class: "real", d: `M${MARGIN.left},${bottom}${steps(plot.points)}V${bottom}` });
  if (plot.inductor.length) add("path", { class: "inductor", d: `M${MARGIN.left},${y(plot.inductor[0][1])}${steps(plot.inductor)}` });

  const [peakAt, peakBytes, peakName] = plot.points.reduce((best, point) => (point[1] > best[1] ? point : best));
  add("circle", { class: "peak", cx: x(peakAt), cy: y(peakBytes), r: 3.5 });
  const side = x(peakAt) > width / 2 ? "end" : "start";
  add("text", { class: "peak", x: x(peakAt), y: y(peakBytes) - 8, "text-anchor": side }, `peak ${atLeast}${bytesText(peakBytes)} at ${peakName}`);
  for (const [at, severity, exhibit] of plot.marks) {
    add("text", { class: `mark ${severity}`, x: x(at), y: bottom + 12, "text-anchor": "middle" }, MARK_SIGNS[severity]).onclick = () => onMark(exhibit);
  }

  const cursor = add("line", { class: "cursor", y1: MARGIN.top, y2: bottom, visibility: "hidden" });
  svg.onpointermove = (event) => {
    const distance = ([at]) => Math.abs(x(at) - event.clientX + svg.getBoundingClientRect().left);
    const [at, bytes, name] = plot.points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
    for (const [key, value] of Object.entries({ x1: x(at), x2: x(at), visibility: "visible" })) cursor.setAttribute(key, value);
    readout.textContent = `${name}, node ${at.toLocaleString("en")}: ${atLeast}${bytesText(bytes)}`;
  };
}
