// Shows one exhibit at a time: the one in the URL's fragment.
async function unpackedData() {
  const packed = Uint8Array.from(atob(document.getElementById("data").textContent), (sign) => sign.charCodeAt(0));
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

unpackedData().then(({ pictures, plots, runs }) => {
  const { element, mount } = fxlensCanvas;
  const [canvas, details, figure] = ["canvas", "node", "plot"].map((id) => document.getElementById(id));
  const darkTheme = matchMedia("(prefers-color-scheme: dark)");

  function select(number, name) {
    const { scene, facts } = pictures[number];
    const data = { scene, selected: name, subject: String(number), dark: darkTheme.matches };
    mount(canvas, data, (event) => event.name && select(number, event.name));
    const rows = Object.hasOwn(facts, name) && facts[name].flatMap(([fact, text]) => [element("dt", {}, fact), element("dd", {}, text)]);
    details.replaceChildren(...(rows ? [element("h3", {}, name), element("dl", {}, ...rows)] : []));
  }

  function show() {
    const asked = Number(location.hash.slice(2));
    const number = asked in pictures ? asked : 0;
    const articles = document.querySelectorAll("article");
    articles.forEach((article, at) => (article.hidden = at !== number));
    document.querySelectorAll("nav a").forEach((link, at) => link.classList.toggle("current", at === number));
    for (const help of document.querySelectorAll("main details")) help.hidden = help.dataset.rule !== articles[number].dataset.rule;
    const plot = plots[pictures[number].graph];
    const run = runs[pictures[number].graph];
    figure.replaceChildren();
    if (plot) drawPlot(figure, plot, (exhibit) => (location.hash = `e${exhibit}`));
    if (run) fxlensRunPlot.mount(figure, { ...run, is_fixed: true }, ({ key }) => key && (location.hash = `e${key}`));
    select(number, pictures[number].selected);
  }

  show();
  addEventListener("hashchange", show);
  addEventListener("resize", show);
  darkTheme.addEventListener("change", show);
});
