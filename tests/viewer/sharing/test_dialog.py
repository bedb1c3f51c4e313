import pytest
from streamlit.testing.v1 import AppTest

from fxlens.model import Bundle, Run
from fxlens.settings import Settings
from tests.viewer.sharing.graphs import SOURCE, chain
from viewer.service.document import Document
from viewer.service.view_state import ViewState
from viewer.ui.kit.session import Session


def page():
    from viewer.ui.kit.session import current
    from viewer.ui.review.page import share_button

    share_button(current().context())


def press(app, label):
    next(button for button in app.button if button.label == label).click().run()
    assert not app.exception


def test_the_dialog_leaves_out_the_source_and_says_what_the_link_lacks(tmp_path, monkeypatch):
    monkeypatch.setenv("FXLENS_DATA_DIR", str(tmp_path))
    bundle, facts = Bundle([chain(shape=("s0",))]), f"rank = 0  # {SOURCE.code}"
    session = Session(Document.analysed(bundle, Settings(declare=facts)), ViewState(search="source:secret"))
    app = AppTest.from_function(page, default_timeout=90)
    app.session_state["session"] = session
    press(app.run(), "Share")
    app.checkbox[0].check().run()
    press(app, "Create link")
    assert "Source lines were left out" in " ".join(caption.value for caption in app.caption)
    assert b"secret" not in (tmp_path / "shares.db").read_bytes()
    assert not any("lacks your changes" in warning.value for warning in app.warning)

    session.document = Document.analysed(bundle, Settings(dims={"s0": 2}, declare=facts))
    assert any("lacks your changes" in warning.value for warning in app.run().warning)


def test_a_share_without_source_does_not_get_the_host_through_its_title(tmp_path, monkeypatch):
    monkeypatch.setenv("FXLENS_DATA_DIR", str(tmp_path))
    bundle = Bundle([chain(run=Run("profiler_trace"))], "secret-host_4242.pt.trace.json")
    app = AppTest.from_function(page, default_timeout=90)
    app.session_state["session"] = Session(Document.analysed(bundle))
    press(app.run(), "Share")
    assert app.text_input("share_title").value == bundle.name
    app.checkbox[0].check().run()
    press(app, "Create link")
    assert b"secret" not in (tmp_path / "shares.db").read_bytes()


def diff_tab():
    import streamlit as st

    from viewer.ui.kit.downloads import forbid_downloads
    from viewer.ui.kit.session import current
    from viewer.ui.panels.diff.baseline import choose_baseline, compare_with

    forbid_downloads(st.session_state["forbidden"])
    compare_with(current().document, st.session_state["other"])
    choose_baseline(current().context())


@pytest.mark.parametrize("forbidden", [False, True])
def test_a_share_that_forbids_copies_cannot_be_joined_into_an_upload_of_ones_own(forbidden):
    app = AppTest.from_function(diff_tab, default_timeout=90)
    shared, other = (Document.analysed(Bundle([chain(length)])) for length in (3, 4))
    for key, value in {"session": Session(shared), "other": other, "forbidden": forbidden}.items():
        app.session_state[key] = value
    assert not app.run().exception
    assert any(button.label == "Add to this upload" for button in app.button) is not forbidden
