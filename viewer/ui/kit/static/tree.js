// Builds the lists and tables of tree.py.
globalThis.fxlensTree = {
  mount(host, tree, send) {
    host.fxlensSend = send;
    const text = JSON.stringify(tree);
    const old = host.querySelector(":scope > .fx-tree");
    if (old?.shown === text) return;

    const build = (item) => {
      if (typeof item === "string") return item;
      const onclick = item.click && ((event) => {
        if (getSelection().type === "Range" && item.tag !== "button") return;
        host.opensList = item.click.type === "more";
        if (host.opensList) event.stopPropagation(); // The row around it may have a click of its own.
        host.fxlensSend(item.click);
      });
      return fxlensCanvas.element(item.tag, { ...item.attributes, onclick }, ...item.children.map(build));
    };
    const made = Object.assign(build(tree), { shown: text });
    made.classList.add("fx-tree");
    const scroller = (root) => root.querySelector(".scroll") ?? root;
    const scrolled = old && old.querySelector(".current") ? scroller(old).scrollTop : 0;
    const scrolledAcross = old && scroller(old).scrollLeft;
    if (old && host.opensList) {
      // Only a list grew, so the reader keeps their place.
      const [before, after] = [old, made].map((root) => root.querySelectorAll("details"));
      const { scrollTop, scrollLeft } = scroller(old);
      after.forEach((details, at) => (details.open = Boolean(before[at]?.open)));
      old.replaceWith(made);
      host.opensList = false;
      return scroller(made).scrollTo(scrollLeft, scrollTop);
    }
    old ? old.replaceWith(made) : host.append(made);

    const [pane, current] = [scroller(made), made.querySelector(".current")];
    if (!current) return;
    pane.scrollTop = scrolled;
    pane.scrollLeft = old ? scrolledAcross : 0;
    const [outer, inner] = [pane.getBoundingClientRect(), current.getBoundingClientRect()];
    if (inner.top < outer.top + 24 || inner.bottom > outer.bottom) pane.scrollTop += inner.top - outer.top - outer.height / 3;
    const isNarrow = inner.width < outer.width / 2;
    if (isNarrow && (inner.left < outer.left + 90 || inner.right > outer.right)) pane.scrollLeft += inner.left - outer.left - outer.width / 3;
  },
};
