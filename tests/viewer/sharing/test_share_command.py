import time

import pytest

from fxlens import fxl
from tests.viewer.sharing.graphs import SOURCE, chain, saved
from viewer.cli import main
from viewer.sharing import library
from viewer.sharing.links import token_in
from viewer.store.folder import remember_address
from viewer.store.records import NoAccess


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
    share("--revoke", link)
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


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give a PATH"),
        (["absent.fxl"], "absent.fxl"),
        (["x", "--expires", "soon"], "not a duration"),
        (["x", "--server", "team.example"], "not of the form"),
        (["--revoke", "nonsense"], "neither a share's link"),
        (["--delete", "0123456789ab"], "does not exist"),
    ],
)
def test_mistakes_are_named(share, arguments, cause):
    assert cause in share(*arguments, status=2).err
