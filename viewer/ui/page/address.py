"""Keeps the URL and the page in step, so that a reload, Back and Forward restore the user's place."""

import time
from functools import cache

import msgspec
import streamlit as st

import samples
from fxlens.errors import FxlensError
from viewer.service.deployment import is_team_server
from viewer.service.held import published
from viewer.service.opening import Opening
from viewer.service.view_state import ViewState
from viewer.ui.kit.session import Pending, Session
from viewer.ui.kit.streamlit_internals import is_history_navigation, state_of_tabs
from viewer.ui.review import visit, visitor
from viewer.ui.review.page import open_link, shows_revision_in_url

_SELECTION = ("graph", "subgraph", "node", "finding", "mode", "anchor", "path_end", "overview")
_IN_URL = (*_SELECTION, "depth", "colour", "search", "panel", "plot_range")
_JOINED = ("subgraph", "plot_range")
"""Tuples, whose items are joined by slashes."""
_OPTION = "o."
"""Starts the key of a panel's option, as in `o.memory.budget=20GiB`."""
_SOURCES = ("share", "open", "sample")


def follow_url(session: Session) -> None:
    """Opens what the URL names. A tab does this when it loads, and after Back and Forward."""
    session.drawn_at = time.monotonic()
    if session.started and not is_history_navigation():
        return
    query = st.query_params
    address = next(({key: query[key]} for key in _SOURCES if query.get(key)), {})
    if session.started:
        # An upload whose share was deleted has no address, and only its view is in the URL.
        is_open = address == session.address and (address or "graph" in query) and shows_revision_in_url()
        if session.document and is_open:
            session.return_to(_view_in_url(ViewState()))
            return
        session.close()
    session.started = True
    session.visitor = visitor.identity().digest if is_team_server() else ""
    if token := address.get("share"):
        try:
            with st.spinner("Opening the link"):
                document, view = open_link(token)
        except FxlensError as error:
            session.error, session.address = str(error), address
        else:
            session.show(document, _view_in_url(view))
    elif "open" in address and is_team_server():
        _take_over_upload(session, address)
    elif token := address.get("open"):
        if found := published(token):
            session.begin(Pending(found, address, _view_in_url(ViewState())))
        else:
            session.error = "The server no longer holds that upload. Open the file again; Share makes a lasting link."
    elif key := address.get("sample"):
        open_sample(session, key, _view_in_url(ViewState()))


def _take_over_upload(session: Session, address: dict[str, str]) -> None:
    """Shows the upload of the same visitor's tab from before a reload, whose session lasts a few more minutes."""
    tabs: list[Session] = [tab for tab in state_of_tabs("session") if tab.visitor == session.visitor]
    for tab in sorted(tabs, key=lambda tab: -tab.drawn_at):
        if (pending := tab.pending) and pending.address == address and (pending.shown or not pending.same_upload):
            session.begin(Pending(pending.opening, address, _view_in_url(ViewState())))
            return
        if (document := tab.document) and tab.address == address:
            session.address = address
            session.show(document, _view_in_url(ViewState()))
            return
    session.error = (
        "This server keeps an upload only for the person who opened it, and only while their tab shows it. "
        "Open the file again. Share makes a link that lasts and that works for others."
    )


def open_sample(session: Session, key: str, view: ViewState | None = None) -> None:
    if all(sample.key != key for sample in samples.catalogue()):
        session.error = f"There is no sample called {key}."
        return
    if _opened_sample(key).error:
        _opened_sample.cache_clear()
    session.begin(Pending(_opened_sample(key), {"sample": key}, view or ViewState()))


@cache
def _opened_sample(key: str) -> Opening:
    """Samples are small, so they stay open, and a reload finds the order that was searched for."""
    sample = next(sample for sample in samples.catalogue() if sample.key == key)
    return Opening.of_paths([sample.path], sample.settings)


def write_url(session: Session) -> None:
    if session.pending and not session.pending.shown:
        return
    shown = st.query_params.to_dict()
    if "share" in session.address and not session.document:
        return  # A link that does not work now may be extended, so it stays as it is.
    if "share" in shown and "share" not in session.address:
        visit.leave()
        shown = st.query_params.to_dict()
    others = {key: text for key, text in shown.items() if not (key in (*_IN_URL, *_SOURCES) or key.startswith(_OPTION))}
    wanted = session.address | others | (_as_query(session.view) if session.document else {})
    if wanted != shown:
        st.query_params.from_dict(wanted)


def _as_query(view: ViewState) -> dict[str, str]:
    """Spells out all that differs from the default, and always the graph, since none would mean "choose for me"."""
    chosen = {"graph": view.graph} | msgspec.to_builtins(view)
    chosen["overview"] = 1 if view.overview else None
    query = {
        key: "/".join(map(str, value)) if key in _JOINED else str(value)
        for key, value in chosen.items()
        if key in _IN_URL and value is not None
    }
    return query | {_OPTION + name: text for name, text in sorted(view.options.items())}


def _view_in_url(base: ViewState) -> ViewState:
    """Returns `base` with the choices that the URL makes."""
    query = st.query_params
    given = {key: query[key].split("/") if key in _JOINED else query[key] for key in _IN_URL if key in query}
    try:
        view = msgspec.convert(given, ViewState, strict=False)
    except msgspec.ValidationError:
        return base
    # The URL leaves out what is at its default, so one that holds a selection holds all of its keys.
    has_selection = bool(given.keys() & {"graph", "node", "finding"})
    merged = msgspec.structs.replace(base, **{key: getattr(view, key) for key in (_IN_URL if has_selection else given)})
    if has_selection:
        merged.overview = bool(view.overview)
    if (merged.graph, merged.subgraph, merged.mode) != (base.graph, base.subgraph, base.mode):
        merged.open_groups = merged.revealed = None
    options = {key.removeprefix(_OPTION): query[key] for key in query if key.startswith(_OPTION)}
    merged.options = base.options | options
    return merged
