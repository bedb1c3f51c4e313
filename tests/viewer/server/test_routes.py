import socket
from pathlib import Path

import pytest
import requests
import streamlit

from fxlens import fxl
from tests.viewer.sharing.graphs import SELF_LOOP, chain, saved
from tests.viewer.sharing.team import TOKEN, team_server
from viewer.cli import main
from viewer.server.admission import RateLimit
from viewer.service.sharing.links import token_in
from viewer.service.store.store import Store

BEARER = {"Authorization": f"Bearer {TOKEN}"}
BUSY_TOKEN = "the-token-of-a-busy-job"
FILE = {"file": (SELF_LOOP.name, SELF_LOOP.read_bytes())}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return tmp_path_factory.mktemp("server") / "shares.db"


@pytest.fixture(scope="module")
def server(database):
    # A user's own modules in the working folder must not be imported.
    for name in ("viewer", "streamlit", "sqlalchemy"):
        (database.parent / f"{name}.py").write_text("raise SystemExit(3)")
    env = {"FXLENS_API_TOKENS": f"{TOKEN},{BUSY_TOKEN}"}
    with team_server(database, "--api-max-size", "64KiB", "--api-rate", "40", env=env, cwd=database.parent) as running:
        yield running.url


def test_the_page_preloads_streamlit_s_own_plotly_with_a_compile_hint(server):
    address = requests.get(f"{server}/").links["modulepreload"]["url"]
    shipped = (Path(streamlit.__file__).with_name("static") / address).read_bytes()
    assert requests.get(f"{server}/{address}").content == b"//# allFunctionsCalledOnLoad\n" + shipped


def test_share_uploads_and_only_its_owner_manages(server, database, tmp_path, capsys, monkeypatch):
    def share(*arguments, status=0):
        assert main(["share", "--server", server, *arguments]) == status
        return "".join(capsys.readouterr()[status // 2])

    path = saved(tmp_path, chain())
    assert "FXLENS_TOKEN" in share(path, status=2)
    monkeypatch.setenv("FXLENS_TOKEN", TOKEN)
    link = share(path, "--no-source", "--title", "Nightly", "--dim", "s0=2")
    assert link.startswith(f"{server}/?share=")
    assert share(path, "--update", link, "--expires", "1d") == link
    store = Store(str(database))
    assert fxl.loads(store.data(token_in(link), 2)).graphs[0].nodes[1].source is None
    assert [revision.settings.dims for revision in store.review(token_in(link)).revisions] == [{"s0": 2}] * 2
    store.close()

    with monkeypatch.context() as colleague:
        colleague.setenv("FXLENS_OWNER_KEY", "k" * 32)
        assert share("--list") == ""
        for action in (["--revoke"], ["--delete"], [path, "--update"]):
            assert "do not own" in share(*action, link, status=2)
    share("--revoke", link)
    assert "revoked\tNightly" in share("--list")
    share("--delete", link)
    assert share("--list") == ""


def test_a_revision_through_the_route_keeps_the_settings(server):
    owner, form = BEARER | {"X-Fxlens-Owner": "r" * 32}, {"settings": '{"dims": {"s0": 2}}', "copies": "forbid"}
    share = requests.post(f"{server}/api/v1/shares", form, files=FILE, headers=owner).json()
    route, form = f"{server}/api/v1/shares/{share['id']}", {"settings": '{"declare": "rank = 0"}'}
    revised = requests.post(f"{route}/revisions", form, files=FILE, headers=owner).json()
    assert (revised["settings"]["dims"], revised["settings"]["declare"]) == ({"s0": 2}, "rank = 0")
    assert revised["changes"][0] == "1 finding still there" and revised["copies_forbidden"]
    assert not requests.put(f"{route}/copies", {"copies": "allow"}, headers=owner).json()["copies_forbidden"]


@pytest.mark.parametrize(("settings", "cause"), [('{"dim": {}}', "no key 'dim'"), ('{"dims": {"s0": -4}}', "negative")])
def test_wrong_settings_are_refused(server, settings, cause):
    answer = requests.post(f"{server}/api/v1/shares", {"settings": settings}, files=FILE, headers=BEARER)
    assert answer.status_code == 422
    assert cause in answer.json()["error"]


def test_the_route_takes_a_raw_dump_and_returns_an_owner_key(server):
    answer = requests.post(f"{server}/api/v1/shares", files=FILE, headers=BEARER)
    share = answer.json()
    assert (answer.status_code, share["title"]) == (201, SELF_LOOP.name)
    assert requests.get(f"{server}/api/v1/shares", headers=BEARER).json() == {"shares": []}
    owner = BEARER | {"X-Fxlens-Owner": share["owner_key"]}
    assert [one["link"] for one in requests.get(f"{server}/api/v1/shares", headers=owner).json()["shares"]] == [
        share["link"]
    ]


@pytest.mark.parametrize(
    ("request_parts", "status", "cause"),
    [
        ({"files": FILE, "headers": {"Authorization": "Bearer wrong"}}, 401, "token"),
        ({"data": {"file": str(SELF_LOOP)}}, 422, "each file's content"),
        ({"files": {"file": (str(SELF_LOOP), b"")}}, 422, "empty"),
        ({"files": FILE, "data": {"path": str(SELF_LOOP)}}, 422, "no field 'path'"),
        ({"files": FILE, "data": {"source": "none"}}, 422, "keep or omit"),
        ({"files": FILE, "data": {"settings": "{"}}, 422, "settings"),
        ({"files": FILE, "data": {"expires": "-1d"}}, 422, "duration"),
        ({"files": {"file": ("notes.txt", b"hello")}}, 422, "notes.txt"),
        ({"files": {"file": ("big", bytes(70_000))}}, 413, "64 KiB"),
        (
            {
                "data": iter([b"title=", *[b"x" * 7000] * 10]),
                "headers": BEARER | {"Content-Type": "application/x-www-form-urlencoded"},
            },
            413,
            "64 KiB",
        ),
    ],
)
def test_bad_requests_are_refused_with_their_cause(server, request_parts, status, cause):
    answer = requests.post(f"{server}/api/v1/shares", **{"headers": BEARER} | request_parts)
    assert answer.status_code == status
    assert cause in answer.json()["error"]


def test_a_busy_token_is_slowed_and_others_are_not(server):
    busy = {"Authorization": f"Bearer {BUSY_TOKEN}"}
    answers = (requests.get(f"{server}/api/v1/shares", headers=busy) for _ in range(200))
    refused = next(answer for answer in answers if answer.status_code == 429)
    assert 1 <= int(refused.headers["Retry-After"]) <= 60
    assert requests.get(f"{server}/api/v1/shares", headers=BEARER).status_code == 200


def test_the_rate_limit_slides():
    rate = RateLimit(2)
    assert [rate.wait("job", now) for now in (0, 10, 20, 60, 61, 70)] == [0, 0, 40, 0, 9, 0]


def test_health_and_the_visitor_s_cookie(server):
    assert requests.get(f"{server}/health").json() == {"status": "ok"}
    first, second = (requests.get(server).cookies["fxlens_visitor"] for _ in range(2))
    again = requests.get(server, cookies={"fxlens_visitor": first})
    assert second != first == again.cookies["fxlens_visitor"]
    assert "HttpOnly" in again.headers["set-cookie"]


def test_a_server_that_is_down_is_named(tmp_path, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert main(["share", saved(tmp_path, chain()), "--server", url]) == 2
    assert "cannot be reached" in capsys.readouterr().err
