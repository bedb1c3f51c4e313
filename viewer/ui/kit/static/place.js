// Keeps the canvas's open groups and zoom over a reload. They would make the URL too long, so the tab stores them.
globalThis.fxlensPlace ??= (() => {
  const { recall, remember } = fxlensCanvas;
  const canvas = () => document.querySelector('[data-testid="graph-canvas"]')?.canvas;
  let saved = recall("sessionStorage", "place");
  if (saved?.query !== location.search) saved = null;
  let groups, asked = false;

  window.addEventListener("pagehide", () => {
    const shown = canvas();
    remember("sessionStorage", "place", shown?.scene ? { query: location.search, groups, view: shown.camera.view } : null);
  });

  return {
    mount(host, openGroups, send) {
      groups = openGroups;
      if (saved?.query !== location.search || !saved.groups) return void (saved = null);
      if (!asked && [...saved.groups].sort().join() !== [...groups].sort().join()) {
        asked = true;
        return send({ type: "groups", groups: saved.groups });
      }
      const { view } = saved;
      saved = null;
      requestAnimationFrame(() => canvas()?.network.moveTo(view));
    },
  };
})();
