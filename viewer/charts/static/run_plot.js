// Draws the RunPlot of run.py. It reports a click, a drag and a double click, and changes nothing itself.
globalThis.fxlensRunPlot = (() => {
  const { bytesText, element, svgElement } = fxlensCanvas;
  const MARGIN = { left: 58, right: 8, top: 4, bottom: 36 };
  const BAND = 16;
  const SIGNS = { error: "●", warning: "▲", info: "■" };
  const [LETTER, BOLD_LETTER] = [6.4, 7.4];
  const SHORTEST_DRAG = 6;

  const swatch = (colour) => element("i", { style: `background:${colour}` });
  const totalAt = (plot, index) => plot.layers.reduce((sum, layer) => sum + layer.bytes[index], 0);
  const nearest = (items, distance) => items.reduce((best, item) => (distance(item) < distance(best) ? item : best));
  const lineAt = (line, position) => nearest(line.points, ([at]) => Math.abs(at - position))[1];

  // A plot's scales, and the labels placed so far.
  class Sheet {
    constructor(svg, plot) {
      const { width, height } = svg.getBoundingClientRect();
      Object.assign(this, { svg, plot, right: width - MARGIN.right, bottom: height - MARGIN.bottom, labels: [] });
      this.totals = plot.positions.map((_, index) => totalAt(plot, index));
      const lines = plot.lines.flatMap((line) => line.points.filter(([at]) => this.shows(at)).map(([, bytes]) => bytes));
      this.highest = Math.max(1, ...this.totals, ...lines, this.shows(plot.peak.position) ? plot.peak.bytes : 0);
      // A budget or a request far above the curve would flatten it, and is drawn at the top edge.
      const asked = plot.failed && this.shows(plot.failed.position) ? this.heightAt(plot.failed.position) + plot.failed.bytes : 0;
      const reach = Math.max(this.highest, Math.min(asked, 1.6 * this.highest), plot.budget <= 3 * this.highest ? plot.budget : 0);
      this.top = reach * (1 + 20 / Math.max(this.bottom - MARGIN.top - 20, 20));
    }

    shows = (position) => this.plot.first - 0.5 <= position && position <= this.plot.last + 0.5;
    heightAt = (position) => this.totals[this.plot.positions.indexOf(position)];
    y = (bytes) => this.bottom - ((this.bottom - MARGIN.top) * Math.min(bytes, this.top)) / this.top;

    x(position) {
      const { first, last } = this.plot;
      return MARGIN.left + (this.right - MARGIN.left) * Math.min(Math.max((position - first + 0.5) / (last - first + 1), 0), 1);
    }

    position(x) {
      const { first, last } = this.plot;
      return Math.min(Math.max(Math.floor(first + ((x - MARGIN.left) * (last - first + 1)) / (this.right - MARGIN.left)), first), last);
    }

    add(name, attributes, text, parent = this.svg) {
      return parent.appendChild(svgElement(name, attributes, text));
    }

    // Each point keeps its height until halfway to the next.
    stairs(points) {
      const end = (index) => (index + 1 < points.length ? this.x((points[index][0] + points[index + 1][0]) / 2) : this.right);
      return points.map(([, bytes], index) => `V${this.y(bytes).toFixed(1)}H${end(index).toFixed(1)}`).join("");
    }

    // Puts a label beside a point, on the side that has room, and below any label that is in the way.
    label(style, text, x, y) {
      const width = text.length * BOLD_LETTER;
      const sides = [x + 7, x - 7 - width].filter((left) => left >= MARGIN.left && left + width <= this.right);
      const start = Math.max(y - 6, MARGIN.top + 10);
      const places = [0, 18, 32, 46].flatMap((down) => (sides.length ? sides : [MARGIN.left]).map((left) => [left, start + down]));
      const isFree = ([left, base]) => this.labels.every((old) => Math.abs(old.base - base) > 13 || left > old.left + old.width + 6 || left + width + 6 < old.left);
      const [left, base] = places.find(isFree) ?? places[0];
      this.labels.push({ left, base, width });
      const label = this.add("text", { class: `label ${style}`, x: left > x ? left : left + width, y: base, "text-anchor": left > x ? "start" : "end" }, text);
      // A jagged curve would show between the letters.
      const box = label.getBBox();
      label.before(svgElement("rect", { class: "backing", x: box.x - 2, y: box.y + 1, width: box.width + 4, height: Math.max(box.height - 2, 0), rx: 3 }));
    }
  }

  function drawStack(sheet) {
    const { plot, right, bottom } = sheet;
    for (let bytes = 0, step = Math.max(1, 2 ** Math.ceil(Math.log2(sheet.top / 5.5))); bytes <= sheet.top * 0.97; bytes += step) {
      sheet.add("line", { class: "grid", x1: MARGIN.left, x2: right, y1: sheet.y(bytes), y2: sheet.y(bytes) });
      sheet.add("text", { x: MARGIN.left - 6, y: sheet.y(bytes) + 4, "text-anchor": "end" }, bytesText(bytes));
    }
    // The layers are painted from the top down, each to the floor, so that no seam shows between them.
    let tops = sheet.totals;
    for (const layer of [...plot.layers].reverse()) {
      const d = `M${MARGIN.left},${bottom}${sheet.stairs(plot.positions.map((at, index) => [at, tops[index]]))}V${bottom}Z`;
      sheet.add("path", { class: "layer", d, fill: layer.colour, stroke: layer.colour, "data-layer": layer.name });
      tops = tops.map((bytes, index) => bytes - layer.bytes[index]);
    }
    for (const line of plot.lines) {
      const points = line.points.filter(([at]) => sheet.shows(at));
      if (points.length) sheet.add("path", { class: `curve ${line.kind}`, d: `M${sheet.x(points[0][0] - 0.5)},${sheet.y(points[0][1])}${sheet.stairs(points)}` });
    }
  }

  function drawBands(sheet, zoom) {
    const { plot, bottom } = sheet;
    const rows = [plot.phases, plot.steps].filter((bands) => bands.length);
    rows.forEach((bands, row) => {
      let free = 0;
      for (const band of bands) {
        const [left, right, y] = [sheet.x(band.start - 0.5), sheet.x(band.stop - 0.5), bottom + 2 + row * (BAND + 1)];
        const isStep = bands === plot.steps;
        const box = sheet.add("rect", { class: `band ${isStep ? "step" : band.name}`, x: left, y, width: Math.max(right - left - 1, 0.5), height: BAND });
        sheet.add("title", {}, `${band.name}: nodes ${band.start.toLocaleString("en")} to ${(band.stop - 1).toLocaleString("en")}`, box);
        box.onclick = () => zoom(band.start, band.stop - 1);
        const names = isStep ? [band.name, band.name.split(" ").pop()] : [band.name, { forward: "fwd", backward: "bwd", optimizer: "opt" }[band.name]];
        const name = names.find((text) => text.length * LETTER < right - left) ?? (isStep && left > free && /\d/.test(names[1]) && names[1]);
        if (name) sheet.add("text", { class: "band-name", x: (left + right) / 2, y: y + 12, "text-anchor": "middle" }, name);
        if (name) free = right + 30;
        if (left > MARGIN.left && right - left > 12) sheet.add("line", { class: isStep ? "step-edge" : "phase-edge", x1: left, x2: left, y1: MARGIN.top, y2: bottom });
      }
    });
    if (rows.length < 2) {
      const y = bottom + 14 + rows.length * (BAND + 1);
      sheet.add("text", { x: MARGIN.left, y }, `node ${plot.first.toLocaleString("en")}`);
      sheet.add("text", { x: sheet.right, y, "text-anchor": "end" }, `node ${plot.last.toLocaleString("en")}`);
    }
  }

  function drawPins(sheet) {
    const { plot, right, bottom } = sheet;
    if (plot.selected !== null && sheet.shows(plot.selected)) {
      sheet.add("line", { class: "selected", x1: sheet.x(plot.selected), x2: sheet.x(plot.selected), y1: MARGIN.top, y2: bottom });
    }
    if (plot.budget !== null && plot.budget <= sheet.top) {
      sheet.add("line", { class: "budget", x1: MARGIN.left, x2: right, y1: sheet.y(plot.budget), y2: sheet.y(plot.budget) });
    }
    const ends = plot.step_ends.map((at) => [sheet.x(at), sheet.y(sheet.heightAt(at))]);
    if (ends.length > 1) sheet.add("polyline", { class: "growth", points: ends.join(" ") });
    if (plot.failed && sheet.shows(plot.failed.position)) {
      const [x, held] = [Math.min(sheet.x(plot.failed.position), right - 5), sheet.heightAt(plot.failed.position)];
      const y = Math.min(sheet.y(held + plot.failed.bytes), sheet.y(held) - 4);
      sheet.add("rect", { class: "failed", x: x - 5, y, width: 10, height: sheet.y(held) - y });
      sheet.label("alarm", plot.failed.text, x - 2, y);
    }
    for (const [pin, style] of [[plot.peak, "peak"], [plot.compared_peak, "other"]]) {
      if (!pin || !sheet.shows(pin.position)) continue;
      sheet.add("circle", { class: `pin ${style}`, cx: sheet.x(pin.position), cy: sheet.y(pin.bytes), r: 4 });
      sheet.label(style, pin.text, sheet.x(pin.position), sheet.y(pin.bytes));
    }
    if (plot.budget !== null) {
      sheet.label("alarm", `budget ${bytesText(plot.budget)}${plot.budget > sheet.top ? ", far above" : ""}`, MARGIN.left, sheet.y(plot.budget));
    }
    if (ends.length > 1) {
      for (const [cx, cy] of ends) sheet.add("circle", { class: "pin grown", cx, cy, r: 3 });
      sheet.label("grown", "▲ each step ends higher", ends.at(-1)[0], ends.at(-1)[1] + 24);
    }
  }

  function listen(sheet, tip, send, zoom) {
    const { plot, svg, bottom } = sheet;
    const area = { y: MARGIN.top, height: bottom - MARGIN.top };
    const cursor = sheet.add("line", { class: "cursor", y1: MARGIN.top, y2: bottom, visibility: "hidden" });
    const drag = sheet.add("rect", { class: "drag", ...area, width: 0 });
    const surface = sheet.add("rect", { class: "surface", ...area, x: MARGIN.left, width: sheet.right - MARGIN.left });
    const xOf = (event) => event.clientX - svg.getBoundingClientRect().left;
    // Of the points within two pixels the highest is taken, so that a thin spike can be hit.
    const indexAt = (x) => {
      const off = (index) => Math.abs(sheet.x(plot.positions[index]) - x);
      return nearest([...plot.positions.keys()], (index) => (off(index) <= 2 ? -sheet.totals[index] - 1 / (1 + off(index)) : off(index)));
    };
    let pressed = null;
    surface.onpointerdown = (event) => {
      if (plot.is_fixed) return; // A report has no server to select or zoom.
      pressed = xOf(event);
      surface.setPointerCapture(event.pointerId);
    };
    surface.onpointermove = (event) => {
      const index = indexAt(xOf(event));
      const x = sheet.x(plot.positions[index]);
      for (const [key, value] of Object.entries({ x1: x, x2: x, visibility: "visible" })) cursor.setAttribute(key, value);
      tip.replaceChildren(...tipRows(plot, index));
      tip.hidden = false;
      tip.style.left = `${x + 14 + tip.offsetWidth > sheet.right ? x - 14 - tip.offsetWidth : x + 14}px`;
      if (pressed === null) return;
      drag.setAttribute("x", Math.min(pressed, xOf(event)));
      drag.setAttribute("width", Math.abs(pressed - xOf(event)));
    };
    surface.onpointerup = (event) => {
      if (pressed === null) return;
      const [from, to] = [pressed, xOf(event)].sort((one, other) => one - other);
      pressed = null;
      drag.setAttribute("width", 0);
      if (to - from < SHORTEST_DRAG) send({ type: "position", at: plot.positions[indexAt(from)] });
      else zoom(sheet.position(from), sheet.position(to));
    };
    surface.onpointerleave = () => {
      tip.hidden = true;
      cursor.setAttribute("visibility", "hidden");
    };
    for (const mark of plot.marks.filter((each) => sheet.shows(each.position))) {
      const sign = sheet.add("text", { class: `label sign ${mark.severity}`, x: sheet.x(mark.position), y: bottom - 3, "text-anchor": "middle" }, SIGNS[mark.severity]);
      sheet.add("title", {}, mark.text, sign);
      sign.onclick = () => send({ type: "finding", key: mark.key });
    }
  }

  function tipRows(plot, index) {
    const at = plot.positions[index];
    const place = [plot.steps, plot.phases].flatMap((bands) => bands.find((band) => band.start <= at && at < band.stop)?.name ?? []);
    const row = (name, bytes, colour) => element("div", {}, element("span", {}, colour && swatch(colour), name), element("span", {}, bytesText(bytes)));
    return [
      element("b", {}, row(plot.names[index], totalAt(plot, index))),
      element("div", { class: "faint" }, [...place, `node ${at.toLocaleString("en")}`].join(" · ")),
      ...plot.lines.map((line) => row(line.name, lineAt(line, at))),
      ...[...plot.layers].reverse().flatMap((layer) => (layer.bytes[index] ? row(layer.name, layer.bytes[index], layer.colour) : [])),
    ];
  }

  function heading({ figure, place, scope, caveat, allocator }, send) {
    const total = element("button", { class: "figure", type: "button", title: "Go to the peak", onclick: () => send({ type: "peak" }) }, figure);
    const notes = [caveat && element("span", { class: "caveat" }, `${caveat} `), allocator && element("span", {}, `${allocator} `), scope];
    return element("div", { class: "heading" }, total, element("div", {}, element("b", {}, place), element("div", { class: "faint" }, ...notes)));
  }

  // The legend doubles as the breakdown of the selected node, or else of the peak.
  function legend(plot, zoom) {
    const at = plot.positions.includes(plot.selected) ? plot.selected : plot.peak.position;
    const index = plot.positions.indexOf(at);
    // A zero is left out: what is older than the record counts as "other", so an empty category proves nothing.
    const entry = (sign, name, bytes) => element("span", {}, sign, name, index >= 0 && bytes > 0 && element("b", {}, ` ${bytesText(bytes)}`));
    const isWhole = plot.first === 0 && plot.last === plot.nodes - 1;
    return element(
      "div",
      { class: "legend" },
      index >= 0 && element("span", { class: "faint" }, at === plot.peak.position ? "At the peak" : `At ${plot.names[index]}`),
      ...plot.layers.map((layer) => entry(swatch(layer.colour), layer.name, layer.bytes[index])),
      ...plot.lines.map((line) => (line.kind === "reserved" ? entry(element("i", { class: line.kind }), line.name, lineAt(line, at)) : element("span", {}, element("i", { class: line.kind }), line.name))),
      !isWhole && element("button", { class: "zoom-out", type: "button", onclick: () => zoom(0, plot.nodes - 1) }, "Zoom out"),
    );
  }

  function mount(host, plot, onEvent) {
    host.fxlensSend = onEvent;
    const text = JSON.stringify(plot);
    const old = host.querySelector(":scope > .fx-run");
    if (old?.shown === text) return;
    const send = (event) => host.fxlensSend(event);
    const zoom = (first, last) => send({ type: "zoom", first, last });
    const svg = element("svg", { role: "img", "aria-label": `Memory against the order of the run; ${plot.peak.text}` });
    const tip = element("div", { class: "tip", hidden: "" });
    const root = element("div", { class: "fx-run", "data-range": `${plot.first}-${plot.last}` }, plot.headline && heading(plot.headline, send), legend(plot, zoom), element("div", { class: "stage" }, svg, tip));
    old?.observer.disconnect();
    old ? old.replaceWith(root) : host.append(root);
    const observer = new ResizeObserver(() => {
      if (svg.getBoundingClientRect().width <= MARGIN.left + MARGIN.right) return;
      svg.replaceChildren();
      const sheet = new Sheet(svg, plot);
      drawStack(sheet);
      drawBands(sheet, zoom);
      drawPins(sheet);
      listen(sheet, tip, send, zoom);
    });
    observer.observe(svg.parentElement);
    Object.assign(root, { shown: text, observer });
  }

  return { mount };
})();
