import time

import pytest

from fxlens import fxl
from fxlens.model import Graph
from fxlens.settings.declare import parse_declarations
from tests.viewer.sharing.graphs import SOURCE, chain, node, saved
from viewer.cli import main
from viewer.service.sharing import library
from viewer.service.sharing.links import token_in
from viewer.service.store.folder import remember_address
from viewer.service.store.records import NoAccess
from viewer.ui.review.dialog import source_status


@pytest.fixture
def share(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("FXLENS_DATA_DIR", str(tmp_path / "data"))

    def run(*arguments, status=0):
        assert main(["share", *arguments]) == status
        return capsys.readouterr()

    return run


def test_a_share_from_its_upload_to_its_deletion(share, tmp_path):
    path, store = saved(tmp_path, chain()), library.store()
    remember_address("http://127.0.0.1:9123")
    link, advice = share(path, "--dim", "s0=4", "--expires", "7d")
    token = token_in(link)
    assert link == f"http://127.0.0.1:9123/?share={token}\n"
    assert "this machine only" in advice and "owner=" not in advice
    review = store.review(token)
    assert review.revisions[0].settings.dims == {"s0": 4}
    assert review.share.expires_at == pytest.approx(time.time() + 7 * 86_400, abs=600)
    assert fxl.loads(store.data(token, 1)).graphs[0].nodes[1].source == SOURCE

    assert share(path, "--update", link, "--expires", "never").out == link
    assert share("--list").out.endswith(f"2 revisions\tnever expires\tgraph.fxl\t{link}")
    share("--update", link, "--copies", "forbid")
    assert store.review(token).share.copies_forbidden
    assert "cannot take back" in share("--revoke", link).err
    assert "no link: it was revoked" in share("--list").out
    with pytest.raises(NoAccess):
        store.review(token)
    share("--delete", share("--list").out.split()[0])
    assert share("--list").out == ""


def test_a_revision_leaves_out_the_source_if_the_last_one_did(share, tmp_path):
    path = saved(tmp_path, chain())
    link = share(path, "--no-source").out
    share(path, "--update", link)
    for number in (1, 2):
        assert fxl.loads(library.store().data(token_in(link), number)).graphs[0].nodes[1].source is None


def test_declarations_keep_their_facts_and_lose_their_comments_with_the_source(share, tmp_path):
    facts = tmp_path / "secret.toml"
    facts.write_text(f'# {SOURCE}\n[ranks.1]\nowns = "cuda:1"\n[ops."my.op"]\nwrites = [0]  # {SOURCE.code}\n')
    link = share(saved(tmp_path, chain()), "--no-source", "--declare", str(facts)).out
    stored = library.store().review(token_in(link)).revisions[0].settings
    assert "secret" not in repr(stored)
    assert parse_declarations(stored.declare) == parse_declarations(facts.read_text())


def test_a_revision_keeps_the_settings_unless_new_ones_are_given(share, tmp_path):
    path = saved(tmp_path, chain())
    link = share(path, "--dim", "s0=4").out
    share(path, "--update", link)
    assert "Earlier revisions keep" in share(path, "--update", link, "--dim", "s0=8", "--no-source").err
    revisions = library.store().review(token_in(link)).revisions
    assert [revision.settings.dims["s0"] for revision in revisions] == [4, 4, 8]
    assert source_status(revisions) == "Source lines are still in revision 1 and 2. "


def test_settings_that_no_longer_fit_do_not_stop_a_revision(share, tmp_path):
    link = share(saved(tmp_path, chain()), "--mesh", "tp=2", "--placement", "x=S(0)", "--dim", "s0=4").out
    other = Graph("other", "fx", [node("y", op="placeholder"), node("output", "y", op="output")])
    assert "do not fit" in share(saved(tmp_path, other), "--update", link).err
    settings = library.store().review(token_in(link)).revisions[1].settings
    assert (settings.placements, settings.dims) == ({}, {"s0": 4})


def test_new_settings_join_the_earlier_ones_and_the_command_says_what_changed(share, tmp_path):
    link = share(saved(tmp_path, chain(loops=[0])), "--dim", "s0=4", "--mesh", "tp=2").out
    assert "1 finding went away" in share(saved(tmp_path, chain()), "--update", link, "--dim", "s1=8").err
    share(saved(tmp_path, chain()), "--update", link, "--reset-settings")
    _, joined, reset = (revision.settings for revision in library.store().review(token_in(link)).revisions)
    assert (joined.dims, joined.mesh, reset.dims, reset.mesh) == ({"s0": 4, "s1": 8}, "tp=2", {}, None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give a PATH"),
        (["absent.fxl"], "absent.fxl"),
        (["x", "--expires", "soon"], "not a duration"),
        (["x", "--server", "team.example"], "not of the form"),
        (["--update", "0123456789ab", "--expires", "1d", "--no-source"], "need a PATH"),
        (["--revoke", "0123456789ab", "--expires", "1d"], "needs a PATH, or --update"),
        (["x", "--update", "0123456789ab", "--title", "New"], "for a new share"),
        (["x", "--token", "t" * 20], "needs --server"),
        (["x", "--server", "http://127.0.0.1:1", "--public-url", "http://127.0.0.1:2"], "without a server"),
        (["--revoke", "nonsense"], "neither a share's link"),
        (["--delete", "0123456789ab"], "add --server"),
        (["x", "--dim", "\udcff=1"], "not UTF-8"),
    ],
)
def test_mistakes_are_named(share, arguments, cause):
    assert cause in share(*arguments, status=2).err
