// Files and folders dropped anywhere on the page go to the uploader, and so does what is pasted on the start page.
if (!globalThis.fxlensLoaded) {
  const { graphFileInput: uploader, isInOtherUploader, isStartPage } = globalThis.fxlensStreamlit;
  const isOurs = (event) => uploader() && event.dataTransfer.types.includes("Files") && !isInOtherUploader(event.target);
  const showTarget = (shown) => document.body.classList.toggle("fx-dropping", shown);

  const upload = (files) => {
    const chosen = new DataTransfer();
    for (const file of files) chosen.items.add(file);
    uploader().files = chosen.files;
    uploader().dispatchEvent(new Event("change", { bubbles: true }));
  };

  const filesIn = async (entry) => {
    if (entry.isFile) {
      const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
      return [new File([file], entry.fullPath.slice(1))];
    }
    const [reader, files] = [entry.createReader(), []];
    for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
      for (const inner of batch) files.push(...(await filesIn(inner)));
    }
    return files;
  };

  window.addEventListener("dragover", (event) => {
    showTarget(Boolean(isOurs(event)));
    if (isOurs(event)) event.preventDefault();
  }, true);
  window.addEventListener("dragleave", (event) => event.relatedTarget || showTarget(false), true);
  window.addEventListener("drop", async (event) => {
    showTarget(false);
    if (!isOurs(event)) return;
    event.preventDefault();
    event.stopPropagation();
    const dropped = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const found = dropped.map((item) => (item.webkitGetAsEntry() ? filesIn(item.webkitGetAsEntry()) : [item.getAsFile()]));
    upload((await Promise.all(found)).flat());
  }, true);
  window.addEventListener("paste", (event) => {
    if (!isStartPage() || !uploader() || event.target.closest?.("input, textarea")) return;
    const { files } = event.clipboardData, text = event.clipboardData.getData("text/plain");
    if (files.length) upload([...files]);
    else if (text.trim()) upload([new File([text], "pasted text")]);
  });
}
