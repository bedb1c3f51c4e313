"""Each test fails when a release of Streamlit changes something that `streamlit_internals` relies on.

The selectors of page.css and dom.js are tried on the real page in tests/browser/test_streamlit_internals.py.
"""

import gc
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import streamlit as st
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount
from streamlit import net_util
from streamlit.runtime.memory_session_storage import MemorySessionStorage
from streamlit.runtime.session_manager import SessionInfo
from streamlit.runtime.websocket_session_manager import WebsocketSessionManager
from streamlit.testing.v1 import AppTest
from streamlit.web.server import server_util
from streamlit.web.server.starlette import starlette_app, starlette_auth_routes

from viewer.ui.kit import streamlit_internals as internals

ROOT = Path(__file__).parents[3]
HOME = Path(internals.__file__).parent
# Imports of submodules, private attributes, routes, files and the DOM. The classes st-key-K that a component is
# given and the theme's --st-* variables are documented, but what lies within such an element is not.
CONTACT = re.compile(
    r"(from|import) streamlit\.(?!typing\b)|\bst\.(_|delta_generator|runtime|web\b)|\bstreamlit\._"
    r"|_stcore|oauth2callback|\.st-key-|[\"'.]st[A-Z]\w+|data-stale|data-baseweb"
)


def printed_by(program):
    """Runs `program` in a process of its own, because it changes Streamlit for good."""
    return subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, check=True).stdout


def test_no_other_file_reaches_into_streamlit():
    sources = [path for kind in ("py", "js", "css") for path in (ROOT / "viewer").rglob(f"*.{kind}")]
    touching = {path for path in [ROOT / "app.py", *sources] if CONTACT.search(path.read_text(encoding="utf-8"))}
    assert touching == {HOME / name for name in ("__init__.py", "dom.js", "page.css", "panes.css")}


def test_containers_have_the_type_that_we_name():
    assert isinstance(st.container(), internals.Container)


def test_options_are_set_and_streamlit_knows_each_of_them():
    program = """
import streamlit as st
from viewer.server.launch import streamlit_options
from viewer.service.deployment import Deployment
from viewer.ui.kit.streamlit_internals import set_options
options = streamlit_options(Deployment(public_url="https://team.test/fx"), "127.0.0.1", 1234)
set_options(options)
print([name for name, value in options.items() if st.get_option(name) != value])
"""
    assert printed_by(program) == "[]\n"


def test_streamlit_scans_for_components_unless_we_stop_it():
    program = """
from unittest.mock import MagicMock, patch
from streamlit.runtime import Runtime, RuntimeConfig
from viewer.ui.kit.streamlit_internals import skip_component_scan

def scans():
    Runtime._instance = None
    with patch("streamlit.components.v2.manifest_scanner.scan_component_manifests", return_value=[]) as scan:
        Runtime(RuntimeConfig(script_path="app.py", media_file_storage=MagicMock(), uploaded_file_manager=MagicMock()))
    return scan.call_count

before = scans()
skip_component_scan()
print(before, scans())
"""
    assert printed_by(program) == "1 0\n"


@pytest.mark.parametrize("groups", [0, 600], ids=["one cookie", "several cookies"])
def test_claims_are_read_from_the_cookie_that_streamlit_sets(groups):
    claims = {"is_logged_in": True, "sub": "1", "groups": [str(3**number % 10**9) for number in range(groups)]}
    response, request = Response(), Request({"type": "http", "headers": []})
    with pytest.raises(StopIteration):  # The coroutine awaits nothing, so one step ends it.
        starlette_auth_routes._set_auth_cookie(response, claims, {}, request=request).send(None)
    pairs = "; ".join(line.partition(";")[0] for line in response.headers.getlist("set-cookie"))
    sent = Request({"type": "http", "headers": [(b"cookie", pairs.encode())]}).cookies
    cookies = {name: value for name, value in sent.items() if value}
    assert (len(cookies) > 1) == bool(groups)
    assert internals.signed_in_claims(cookies) == claims
    assert internals.signed_in_claims(dict.fromkeys(cookies, json.dumps(claims))) == {}


def test_the_paths_for_signing_in_exist_and_open_no_other_route():
    routes = starlette_app.create_streamlit_routes(MagicMock())
    paths = {route.path for route in routes if not isinstance(route, Mount)}
    opened = {path for path in paths if path in internals.SIGN_IN_PATHS or path.startswith(internals.SIGN_IN_FOLDERS)}
    assert opened == internals.SIGN_IN_PATHS - {"/", "/favicon.png"} | {"/auth/login", internals.SIGN_OUT_PATH}
    assert all((internals.STATIC_FOLDER / name).exists() for name in ("index.html", "favicon.png", "static"))


def test_plotly_is_in_the_file_that_we_preload():
    assert b"js-plotly-plot" in (internals.STATIC_FOLDER / internals.plotly_address()).read_bytes()


def test_streamlit_still_asks_for_the_machine_s_address_before_it_refuses_an_origin(monkeypatch):
    """Once it does not, `viewer.server.front` need not check origins itself."""
    ask = MagicMock(return_value=None)
    monkeypatch.setattr(net_util, "get_internal_ip", lambda: None)
    monkeypatch.setattr(net_util, "get_external_ip", ask)
    assert not server_util.is_url_from_allowed_origins("https://other.test")
    assert ask.called


def test_streamlit_s_scripts_have_every_name_that_we_select():
    """This also covers the elements that show too briefly for the test in the browser."""
    names = set(
        re.findall(r'(?<=data-testid=")\w+|(?<=\[)data-[a-z]+', internals.page_style() + internals.dom_script())
    )
    shipped = "".join(path.read_text(encoding="utf-8") for path in internals.STATIC_FOLDER.glob("static/js/*.js"))
    assert {"stAlert", "data-stale"} <= names
    assert not {name for name in names if not re.search(f"{name}[\"'`]", shipped)}


def test_the_state_of_open_tabs_is_listed_and_that_of_long_closed_ones_is_dropped(monkeypatch):
    storage = MemorySessionStorage(ttl_seconds=100)
    sessions = WebsocketSessionManager(storage, MagicMock(), MagicMock(), None)
    assert "self._session_mgr =" in inspect.getsource(st.runtime.Runtime.__init__)
    monkeypatch.setattr(st.runtime.Runtime, "_instance", MagicMock(_session_mgr=sessions))
    now = [0.0]
    storage._cache._timer = lambda: now[0]
    for name in ("early", "late"):
        storage.save(SessionInfo(None, MagicMock(id=name, session_state={"tab": name})))
        now[0] += 60
    assert internals.state_of_tabs("tab") == ["late"] and internals.state_of_tabs("other") == []
    assert storage._cache.expire() == []


def test_a_run_says_whether_back_or_forward_caused_it():
    def script():
        import streamlit as st

        from viewer.ui.kit.streamlit_internals import is_history_navigation

        st.text(repr(is_history_navigation()))

    assert AppTest.from_function(script).run(timeout=60).text[0].value == "False"


def test_a_widget_that_is_gone_lets_go_of_its_callback():
    def page():
        import weakref

        import streamlit as st

        from viewer.ui.kit.streamlit_internals import forget_earlier_widgets

        made = st.session_state.setdefault("made", [])
        st.button("Go", key=f"button {len(made)}", on_click=(callback := lambda: None))
        made.append(weakref.ref(callback))
        forget_earlier_widgets()

    app = AppTest.from_function(page, default_timeout=60).run().run()
    gc.collect()
    assert [callback() is not None for callback in app.session_state["made"]] == [False, True]
