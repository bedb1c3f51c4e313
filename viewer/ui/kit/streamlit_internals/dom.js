// What our scripts need to know about Streamlit's DOM. It gives an element with the key K the class st-key-K.
globalThis.fxlensStreamlit = {
  graphFileInput: () => document.querySelector('.st-key-upload_files input[type="file"]'),
  isInOtherUploader: (target) =>
    Boolean(target.closest?.('[data-testid="stFileUploader"]') && !target.closest(".st-key-upload_files")),
  isStartPage: () => Boolean(document.querySelector(".st-key-start")),
  isPanelTab: (target) => Boolean(target.closest?.(".st-key-panel_tabs button")),
  paneWidth: (name) => document.querySelector(`.st-key-${name}_pane`).parentElement.offsetWidth,
  plotAround: (target, key) => target.closest?.(`.st-key-${key} .js-plotly-plot`),
  // The graph picker keeps the focus after a choice, and would swallow the canvas's shortcuts.
  leaveGraphPicker() {
    if (document.activeElement?.matches(".st-key-header [role=combobox]")) document.activeElement.blur();
  },
};
window.addEventListener("fxlens-new-subject", globalThis.fxlensStreamlit.leaveGraphPicker);

// Streamlit adds a history entry for each change of the URL. Where the page only fills in the view of a bare link,
// Back would return to that link, and so do nothing.
history.pushState = (state, title, url) => {
  const [from, to] = [location.href, url].map((each) => new URL(each, location.href).searchParams);
  const fillsIn = !from.has("graph") && ["open", "sample", "share"].some((key) => from.has(key) && from.get(key) === to.get(key));
  History.prototype[fillsIn ? "replaceState" : "pushState"].call(history, state, title, url);
};

// Under a run's plot, or a tall canvas, the tabs stand at the window's lower edge, where a click would seem to do nothing.
document.addEventListener("click", ({ target }) => {
  if (!globalThis.fxlensStreamlit.isPanelTab(target)) return;
  const tabs = target.closest(".st-key-panel_tabs");
  // By the next frame, a click on folded tabs has unfolded them.
  requestAnimationFrame(() => tabs.getBoundingClientRect().bottom > innerHeight - 120 && tabs.scrollIntoView());
}, true);
