// Hands a component's data to one of the libraries that the loader defines, once that has run.
export default function ({ parentElement, data, setTriggerValue }) {
  const message = JSON.parse(new TextDecoder().decode(data));
  const draw = () => globalThis[message.library].mount(parentElement, message.data, (event) => setTriggerValue("event", event));
  if (globalThis.fxlensLoaded) draw();
  else window.addEventListener("fxlens-loaded", draw, { once: true });
}
