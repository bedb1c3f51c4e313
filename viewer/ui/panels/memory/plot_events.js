// Reports clicks and zooms of a plotly chart. Streamlit itself reports no zoom, and no click while a drag selects.
export default function ({ data, setTriggerValue }) {
  const send = (event) => setTriggerValue("event", event);
  const handlers = {
    plotly_click: ({ points }) => {
      if (points.length) send({ type: "click", at: Math.round(points[0].x) });
    },
    plotly_relayout: (change) => {
      const [first, last] = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
      if (first !== undefined) send({ type: "zoom", first: Math.floor(first + 0.5), last: Math.ceil(last - 0.5) });
    },
    plotly_doubleclick: () => send({ type: "reset" }),
  };
  let chart = null;
  const detach = () => Object.entries(handlers).forEach(([name, handler]) => chart?.removeListener?.(name, handler));
  // Streamlit may replace the chart at any time, so it is looked up whenever the pointer is on it.
  const attach = ({ target }) => {
    const under = globalThis.fxlensStreamlit.plotAround(target, data.chart);
    if (!under?.on) return;
    detach();
    chart = under;
    Object.entries(handlers).forEach(([name, handler]) => chart.on(name, handler));
  };
  const stop = () => {
    document.removeEventListener("pointerdown", attach, true);
    detach();
  };
  globalThis.fxlensStopPlotEvents?.();
  globalThis.fxlensStopPlotEvents = stop;
  document.addEventListener("pointerdown", attach, true);
  return stop;
}
