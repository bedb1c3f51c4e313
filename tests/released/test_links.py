"""The first release's routes and links keep working, on a database that its server wrote.

tests/viewer/service/store/test_version_1.py holds the stored views, comments and resolutions.
"""

import shutil
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec
import pytest
from playwright.sync_api import expect

import fxlens
import samples
from planners.analysis import analyse
from tests.browser.canvas import expect_selected
from tests.browser.driver import DRAWN, PATIENCE_MS, chromium, dashboard, new_page
from tests.released.record import DATA, TOKEN, call, lost, recorded, routes, server
from viewer.canvas.colours import COLOURINGS
from viewer.cli import main
from viewer.service.document import finding_key
from viewer.service.view_state import MODES, ViewState
from viewer.ui.panels import PANELS

LINKS = recorded("links")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    shutil.copy(DATA / "team.db", folder)
    with server(folder) as address:
        yield address


@pytest.fixture(scope="module")
def tab():
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as browser:
        yield new_page(browser)


def expect_panel(tab, title):
    expect(tab.get_by_role("radio", name=title)).to_be_checked()


def test_routes_give_the_same_answers(url):
    assert lost(recorded("routes"), routes(url)) == []


def test_owners_still_find_their_share_and_its_link(url):
    (share,) = call(url, "GET", "/shares").json()["shares"]
    assert (share["title"], share["revisions"], share["link"]) == ("Two revisions", 2, url + LINKS["share"])
    assert call(url, "GET", f"/shares/{share['id']}", owner=LINKS["owner_key"]).json()["title"] == "Two revisions"


def test_the_share_command_follows_its_variables(url, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FXLENS_SERVER", url)
    monkeypatch.setenv("FXLENS_TOKEN", TOKEN)
    monkeypatch.setenv("FXLENS_OWNER_KEY", "a" * 32)
    assert main(["share", str(DATA / "wasteful.fxl")]) == 0
    link = capsys.readouterr().out.strip()
    assert link.startswith(f"{url}/?share=")
    monkeypatch.setenv("FXLENS_OWNER_KEY", "b" * 32)
    assert main(["share", "--delete", link]) == 2
    monkeypatch.setenv("FXLENS_OWNER_KEY", "a" * 32)
    assert main(["share", "--delete", link]) == 0


def test_the_words_of_links_keep_their_meaning():
    assert set(LINKS["samples"]) <= {sample.key for sample in samples.catalogue()}
    assert set(LINKS["panels"]) <= set(PANELS)
    assert set(LINKS["colours"]) <= set(COLOURINGS)
    assert set(LINKS["modes"]) <= set(MODES)
    view = msgspec.json.decode(msgspec.json.encode(msgspec.structs.asdict(ViewState())))
    assert lost(LINKS["view"], view) == []


@pytest.mark.parametrize("name", [name for name, keys in LINKS["findings"].items() if keys])
def test_findings_keep_the_keys_that_links_and_comments_hold(name):
    assert set(LINKS["findings"][name]) <= set(map(finding_key, analyse(fxlens.load(DATA / name)).all_findings()))


def test_a_share_link_opens_each_revision(url, tab):
    tab.goto(f"{url}{LINKS['share']}&node=repeat_1&owner={LINKS['owner_key']}")
    expect_selected(tab, "repeat_1")
    assert "owner=" not in tab.url
    last = len(fxlens.load(DATA / "fusion_cycle.fxl").graphs) - 1
    tab.goto(f"{url}{LINKS['share']}&rev=1&graph={last}&finding={LINKS['findings']['fusion_cycle.fxl'][-1]}&mode=focus")
    expect(tab.get_by_test_id("finding-details")).to_contain_text("cycle")


def test_a_link_to_a_sample_opens(url, tab):
    tab.goto(f"{url}/?sample=stale_host_read&finding={LINKS['findings']['stale_host_read.fxl'][0]}&panel=nodes")
    expect(tab.get_by_test_id("finding-details")).to_contain_text("host-read-before-sync")
    expect_panel(tab, "Nodes")


def test_a_link_to_an_open_file_keeps_its_view(tab):
    view = {"graph": "1", "node": "sum_1", "mode": "path", "anchor": "repeat", "path_end": "add", "depth": "2"}
    view |= {"colour": "bytes", "search": "sum", "panel": "code"}
    with dashboard(DATA / "stale_host_read.fxl", DATA / "wasteful.fxl") as link:
        assert "/?open=" in link
        tab.goto(f"{link}&{urlencode(view)}")
        tab.wait_for_selector(DRAWN)
        expect_selected(tab, "sum_1")
        expect_panel(tab, "Code")
        expect(tab.get_by_test_id("search-hits")).to_contain_text("2")
        assert lost(view, dict(parse_qsl(urlsplit(tab.url).query))) == []
