"""Keeps the URL and the page in step."""

import msgspec
import streamlit as st

import samples
from fxlens.errors import FxlensError
from viewer.service.opening import Opening, published
from viewer.service.view_state import ViewState
from viewer.ui.kit.session import Pending, Session
from viewer.ui.review.page import close_link, open_link

_IN_URL = ("graph", "subgraph", "node", "finding", "mode", "anchor", "path_end", "depth", "colour", "search", "panel")
_SOURCES = ("open", "sample", "share")


def follow_url(session: Session) -> None:
    """Opens what the URL names. A tab does this once, when it loads."""
    if session.started:
        return
    session.started = True
    query = st.query_params
    if token := query.get("share"):
        try:
            with st.spinner("Opening the link"):
                document, view = open_link(token)
        except FxlensError as error:
            session.error, session.address = str(error), {"share": token}
        else:
            session.show(document, _view_in_url(view))
    elif token := query.get("open"):
        if found := published(token):
            session.begin(Pending(found, {"open": token}, _view_in_url(ViewState())))
        else:
            session.error = "The server no longer holds that upload. Open the file again; Share makes a lasting link."
    elif key := query.get("sample"):
        open_sample(session, key, _view_in_url(ViewState()))


def open_sample(session: Session, key: str, view: ViewState | None = None) -> None:
    if sample := next((sample for sample in samples.catalogue() if sample.key == key), None):
        session.begin(Pending(Opening.of_paths([sample.path], sample.settings), {"sample": key}, view or ViewState()))
    else:
        session.error = f"There is no sample called {key}."


def write_url(session: Session) -> None:
    if session.pending and not session.pending.shown:
        return
    shown = st.query_params.to_dict()
    if "share" in session.address and not session.document:
        return  # A link that does not work now may be extended, so it stays as it is.
    if "share" in shown and "share" not in session.address:
        close_link()
        shown = st.query_params.to_dict()
    others = {key: text for key, text in shown.items() if key not in (*_IN_URL, *_SOURCES)}
    view = {key: value for key, value in msgspec.to_builtins(session.view).items() if key in _IN_URL}
    if "subgraph" in view:
        view["subgraph"] = "/".join(view["subgraph"])
    wanted = session.address | others | ({key: str(value) for key, value in view.items()} if session.document else {})
    if wanted != shown:
        st.query_params.from_dict(wanted)


def _view_in_url(base: ViewState) -> ViewState:
    """Returns `base` with the choices that the URL makes."""
    given: dict[str, object] = {key: st.query_params[key] for key in _IN_URL if key in st.query_params}
    if "subgraph" in given:
        given["subgraph"] = str(given["subgraph"]).split("/")
    try:
        view = msgspec.convert(given, ViewState, strict=False)
    except msgspec.ValidationError:
        return base
    # The URL leaves out what is at its default, so one that holds a selection holds all of its keys.
    keys = _IN_URL if given.keys() & {"graph", "node", "finding"} else given
    merged = msgspec.structs.replace(base, **{key: getattr(view, key) for key in keys})
    if (merged.graph, merged.subgraph, merged.mode) != (base.graph, base.subgraph, base.mode):
        merged.open_groups = merged.revealed = merged.plot_range = None
    return merged
