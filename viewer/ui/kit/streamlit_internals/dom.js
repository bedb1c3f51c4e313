// What our scripts need to know about Streamlit's DOM. It gives an element with the key K the class st-key-K.
globalThis.fxlensStreamlit = {
  graphFileInput: () => document.querySelector('.st-key-upload_files input[type="file"]'),
  isInOtherUploader: (target) =>
    Boolean(target.closest?.('[data-testid="stFileUploader"]') && !target.closest(".st-key-upload_files")),
  plotAround: (target, key) => target.closest?.(`.st-key-${key} .js-plotly-plot`),
  // The graph picker keeps the focus after a choice, and would swallow the canvas's shortcuts.
  leaveGraphPicker() {
    if (document.activeElement?.matches(".st-key-header [role=combobox]")) document.activeElement.blur();
  },
};
window.addEventListener("fxlens-new-subject", globalThis.fxlensStreamlit.leaveGraphPicker);
