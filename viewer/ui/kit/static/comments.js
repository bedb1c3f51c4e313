// Draws the threads of review/comments.py. A draft stays in the browser until the server says that it is stored.
globalThis.fxlensComments = (() => {
  const { element, recall, remember } = fxlensCanvas;
  const RESEND_MS = 6000;
  const views = new Set();
  // By form: "comment", "reply 7", "edit 7", or an action without text such as "delete 7".
  let [share, drafts, typedName] = [null, {}, ""];
  const sending = new Map();
  const failures = new Map();
  let confirming = null;

  const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
  const link = (text, onclick) => element("button", { type: "button", class: "link", onclick }, text);

  function load(id) {
    if (share === id) return;
    share = id;
    sending.clear();
    failures.clear();
    drafts = recall("sessionStorage", `drafts.${share}`) ?? {};
  }

  function changed() {
    remember("sessionStorage", `drafts.${share}`, drafts);
    for (const view of views) view.root.isConnected ? draw(view) : views.delete(view);
  }

  // Streamlit may drop an event that another follows at once. The server stores a draft once, so sending again is safe.
  function send(view, key, event) {
    if (sending.has(key)) return;
    const attempt = newId();
    sending.set(key, attempt);
    failures.clear();
    const deliver = () => {
      if (sending.get(key) !== attempt) return;
      (view.root.isConnected ? view : [...views][0])?.send({ ...event, attempt, name: typedName });
      setTimeout(deliver, RESEND_MS);
    };
    deliver();
    changed();
  }

  function takeAnswers(answers) {
    for (const [key, attempt] of sending) {
      if (!(attempt in answers)) continue;
      sending.delete(key);
      if (answers[attempt]) failures.set(key, answers[attempt]);
      else delete drafts[key];
    }
  }

  function open(view, key, text) {
    drafts[key] ??= { text, id: newId() };
    changed();
    view.forms.get(key).text.focus();
  }

  function discard(key) {
    delete drafts[key];
    failures.delete(key);
    changed();
  }

  function makeForm(view, key, prompt, verb) {
    const [type, id] = key.split(" ");
    const field = (tag, label, maxlength) => element(tag, { placeholder: label, "aria-label": label, maxlength });
    const text = field("textarea", prompt, view.data.longest.text);
    const name = field("input", "Your name", view.data.longest.name);
    const subject = type === "comment" && element("select", { "aria-label": "Comment on" });
    const chosen = () => subject && { value: subject.value, label: subject.selectedOptions[0].dataset.label };
    const submit = element("button", { type: "submit", class: "submit" }, verb);
    const root = element("form", {}, subject, text, element("div", { class: "links" }, name, submit, !subject && link("Cancel", () => discard(key))));
    text.oninput = () => {
      // The first letter fixes what the comment is about. Other text is another draft to the server.
      if (text.value || !subject) drafts[key] = { subject: drafts[key]?.subject ?? chosen(), text: text.value, id: newId() };
      else delete drafts[key];
      changed();
    };
    if (subject) subject.onchange = () => {
      if (drafts[key]) drafts[key] = { ...drafts[key], subject: chosen(), id: newId() };
      changed();
    };
    name.oninput = () => (typedName = name.value);
    text.onkeydown = (event) => void (event.key === "Enter" && (event.ctrlKey || event.metaKey) && root.requestSubmit());
    root.onkeydown = (event) => event.stopPropagation();  // The canvas and Streamlit have shortcuts on plain letters.
    root.onsubmit = (event) => {
      event.preventDefault();
      const draft = drafts[key];
      if (draft?.text.trim()) send(view, key, { type, id: Number(id), text: draft.text, draft: draft.id, subject: draft.subject?.value });
    };
    return { root, text, name, subject, submit };
  }

  function form(view, key, prompt, verb) {
    if (!view.forms.has(key)) view.forms.set(key, makeForm(view, key, prompt, verb));
    const { root, text, name, subject, submit } = view.forms.get(key);
    const draft = drafts[key];
    if (text.value !== (draft?.text ?? "")) text.value = draft?.text ?? "";
    text.readOnly = sending.has(key);
    submit.setAttribute("aria-busy", sending.has(key));
    name.hidden = !view.data.needsName;
    if (name.value !== typedName) name.value = typedName;
    if (subject) offerSubjects(subject, view.data.subjects, draft?.subject);
    return root;
  }

  function offerSubjects(select, selected, kept) {
    const offered = kept && !selected.some(({ value }) => value === kept.value) ? [kept, ...selected] : selected;
    const shown = JSON.stringify(offered);
    if (select.shown !== shown) {
      select.shown = shown;
      select.replaceChildren(...offered.map(({ value, label }) => element("option", { value, "data-label": label }, `On ${label}`)));
    }
    if (kept) select.value = kept.value;
    select.title = select.selectedOptions[0].text;
  }

  function commentParts(view, { id, author, facts, text, mayEdit, mayDelete }) {
    if (!text) return [element("div", { class: "soft" }, "This comment was deleted.")];
    const confirm = (asked) => () => {
      confirming = asked;
      changed();
    };
    const actions = confirming === id
      ? [link("Delete for good", () => send(view, `delete ${id}`, { type: "delete", id })), link("Keep", confirm(null))]
      : [mayEdit && link("Edit", () => open(view, `edit ${id}`, text)), mayDelete && link("Delete", confirm(id))];
    const head = element("div", { class: "links" }, element("b", {}, author), element("span", { class: "soft" }, facts), ...(view.data.readOnly ? [] : actions));
    const isEditing = drafts[`edit ${id}`] && !view.data.readOnly;
    return [head, isEditing ? form(view, `edit ${id}`, "Your edit", "Save") : element("p", { "data-testid": "comment" }, text)];
  }

  function threadBox(view, { id, about, present, resolvedBy, comments }) {
    const { overview, readOnly } = view.data;
    const type = resolvedBy === null ? "resolve" : "reopen";
    const actions = element(
      "div",
      { class: "links" },
      overview && present && link("Show", () => view.send({ type: "show", thread: id })),
      !readOnly && link("Reply", () => open(view, `reply ${id}`, "")),
      !readOnly && link(resolvedBy === null ? "Resolve" : "Reopen", () => send(view, `${type} ${id}`, { type, id })),
      resolvedBy !== null && element("span", { class: "soft" }, `✓ Resolved by ${resolvedBy}`),
    );
    const last = drafts[`reply ${id}`] && !readOnly ? form(view, `reply ${id}`, "Your reply", "Send") : actions;
    return element("section", {}, element("div", { class: "soft" }, about), ...comments.flatMap((one) => commentParts(view, one)), last);
  }

  function draw(view) {
    const { threads, note, readOnly } = view.data;
    const shown = JSON.stringify([threads, note, readOnly, confirming, Object.keys(drafts).filter((key) => key !== "comment")]);
    if (view.shown !== shown) {
      const [focused, scrolled] = [document.activeElement, view.list.scrollTop];
      view.shown = shown;
      view.list.replaceChildren(element("div", { class: "soft" }, note), ...threads.map((thread) => threadBox(view, thread)));
      view.list.scrollTop = scrolled;
      if (view.list.contains(focused)) focused.focus({ preventScroll: true });
    }
    for (const key of view.forms.keys()) form(view, key);
    view.writer.hidden = readOnly;
    view.alert.textContent = [...failures.values()].join(" ");
    view.alert.hidden = !failures.size;
  }

  return {
    mount(host, data, sendEvent) {
      load(data.share);
      let view = host.fxlensView;
      if (!view || view.root.parentNode !== host) {
        const list = element("div", { class: "threads" });
        const alert = element("p", { class: "error", role: "alert" });
        view = host.fxlensView = { data, list, alert, forms: new Map() };
        view.writer = element("div", {}, form(view, "comment", "Your comment", "Comment"), alert);
        view.root = element("div", { class: `fx-tree fx-comments ${data.overview ? "overview" : ""}` }, list, view.writer);
        host.append(view.root);
      }
      Object.assign(view, { data, send: sendEvent });
      views.add(view);
      takeAnswers(data.answers);
      changed();
    },
  };
})();
