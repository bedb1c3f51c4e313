import bz2
import gzip
import io
import lzma
import os
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

import fxlens
from fxlens import Unreadable, limits
from fxlens.readers.fx import text as fx_text
from tests.fxlens.readers.dumps import dump, read, substance, write

GRAPH = dump("forward_1.0", "fx_graph_readable").encode()


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


PACKINGS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zip": lambda data: zipped({"a/b": data, "__MACOSX/a/._b": b"\0\5"}),
    "tar": lambda data: tarred({"a/b": data}),
    "nested": lambda data: zipped({"inner": gzip.compress(tarred({"b": gzip.compress(data)}))}),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_packing_is_told_from_the_content(packing):
    bundle = read(PACKINGS[packing](GRAPH), "misleading.pt2")
    assert substance(bundle) == substance(read(GRAPH))
    assert bundle.notes == []


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_packed_file_that_is_cut_off_is_refused(packing):
    packed = PACKINGS[packing](GRAPH)
    with pytest.raises(Unreadable, match=r"^up\.bin: .*cut off"):
        read(packed[: min(len(packed) * 3 // 4, 900)], "up.bin")


def test_a_tar_cut_between_members_is_refused():
    with pytest.raises(Unreadable, match="cut off"):
        read(tarred({"a": GRAPH.ljust(2048), "b": GRAPH})[:2560])


def test_a_saved_module_inside_an_archive_is_read_whole():
    import torch

    traced, saved = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(2, 2))), io.BytesIO()
    torch.save(traced, saved)
    [graph] = read(zipped({"run/model.pt": saved.getvalue()})).graphs
    assert [node.name for node in graph.nodes] == [node.name for node in traced.graph.nodes]


def test_members_never_reach_the_disk_and_links_are_not_followed(tmp_path, monkeypatch):
    secret = write(tmp_path, {"private.txt": GRAPH, "temp/deep/kept": ""}) / "private.txt"
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp" / "deep"))
    monkeypatch.chdir(tmp_path / "temp" / "deep")
    before = sorted(tmp_path.rglob("*"))
    escaping = {"../../escaped": GRAPH, str(tmp_path / "absolute"): GRAPH}
    for archive in (zipped(escaping), tarred({**escaping, "link": str(secret)})):
        files = [graph.file for graph in read(archive, "up").graphs]
        assert len(files) == 2
        assert all(file.startswith("up/") and ".." not in file for file in files)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_folder_skips_what_is_foreign_or_broken_and_says_so(tmp_path):
    write(tmp_path, {"10.txt": GRAPH, "9.txt": GRAPH, "cut.txt": GRAPH[:70], "notes.md": "Hello", "x.so": b"\0\1" * 3})
    (tmp_path / "loop").symlink_to(tmp_path)
    bundle = fxlens.load(tmp_path)
    assert [graph.name for graph in bundle.graphs] == ["9", "10"]
    broken, foreign = bundle.notes
    assert "cut.txt" in broken and "cut off" in broken
    assert "2 files (notes.md and x.so)" in foreign


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        (b'{"a": 1}', "this JSON is not a sharding plan"),
        (b'// Mine\n{"a": 1}', "starts with a comment"),
        (b"Dear diary", "no graph in a known format"),
        (b"\x89PNG\r\n", "no graph in a known format"),
        (b"\x28\xb5\x2f\xfd....", "Zstandard"),
        (zipped({}), "no files"),
        (zipped({"a.txt": "Hello"}), r"no graph, only 1 file \(a\.txt\)"),
        (b"W0102 03:04:05.000000 7 torch/a.py:1] Hello\n", "no graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_named_file_without_a_graph_refuses_the_upload(tmp_path, content, cause):
    write(tmp_path, {"good": GRAPH} if content is None else {"good": GRAPH, "bad": content})
    with pytest.raises(Unreadable, match=rf"^\S*bad: [^\n]*{cause}[^\n]*$"):
        fxlens.load(tmp_path / "good", tmp_path / "bad")


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/fd")
def test_a_pipe_is_read():
    outlet, inlet = os.pipe()
    os.write(inlet, GRAPH)
    os.close(inlet)
    assert substance(fxlens.load(f"/dev/fd/{outlet}")) == substance(read(GRAPH))
    os.close(outlet)


def test_a_fault_in_a_reader_becomes_a_refusal(monkeypatch):
    monkeypatch.setattr("fxlens.readers.fx.text.scanning.Scan", lambda *arguments: [][0])
    with pytest.raises(Unreadable, match=r"^input\.txt: .*IndexError"):
        read(GRAPH)


@pytest.mark.parametrize(
    ("limit", "lowered", "content"),
    [
        (limits.UNPACKED, 1, gzip.compress(GRAPH + bytes(2 << 20))),
        (limits.UNPACKED, 1, zipped({"good": GRAPH, "a": bytes(600_000), "b": bytes(600_000)})),
        (limits.FILES, 5, tarred(dict.fromkeys("abcdef", GRAPH))),
        (limits.ARCHIVE_DEPTH, 2, gzip.compress(gzip.compress(gzip.compress(GRAPH)))),
        (limits.TEXT, 1, GRAPH + b"#" * (2 << 20)),
        (limits.LINE, 1, GRAPH + b"#" * (2 << 20)),
        (limits.LINES, 5, GRAPH),
        (limits.NODES, 5, GRAPH),
        (limits.NODES, 20, zipped({"a": GRAPH, "b": GRAPH})),
        (limits.GRAPHS, 1, GRAPH + GRAPH),
    ],
    ids=lambda value: getattr(value, "variable", ""),
)
def test_each_limit_refuses_and_names_its_variable(limit, lowered, content, monkeypatch):
    assert read(content).graphs
    monkeypatch.setenv(limit.variable, str(lowered))
    with pytest.raises(Unreadable, match=rf"than {lowered} .*{limit.variable}"):
        read(content)


def test_too_many_nodes_are_refused_before_parsing(monkeypatch):
    monkeypatch.setenv(limits.NODES.variable, "5")
    monkeypatch.delattr(fx_text, "read")
    with pytest.raises(limits.OverLimit):
        read(GRAPH)


def test_a_bomb_is_refused_at_the_default_limits():
    with pytest.raises(Unreadable, match="500 times its size"):
        read(gzip.compress(gzip.compress(bytes(16 << 20)) * 1000))


def test_a_mistyped_limit_is_named(monkeypatch):
    monkeypatch.setenv(limits.NODES.variable, "2M")
    with pytest.raises(Unreadable, match=r"FXLENS_MAX_NODES: .*'2M'"):
        read(GRAPH)


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[3] / "docs" / "reference" / "logs.md").read_text()
    every = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert limits.NODES in every
    assert [limit for limit in every if f"| `{limit.variable}` | {limit.default:,} |" not in page] == []


def test_what_a_folder_holds_and_was_not_read_can_hide_a_fault(tmp_path):
    write(tmp_path, {"job/a.txt": GRAPH, "job/b.txt.gz": gzip.compress(GRAPH)[:12], "elsewhere/c.txt": GRAPH})
    (tmp_path / "job" / "rank1").symlink_to(tmp_path / "elsewhere")
    cut, link = fxlens.load(tmp_path / "job").notes
    assert cut.kind.can_hide_fault and "b.txt.gz" in cut
    assert link.kind.can_hide_fault and "rank1: it is a link" in link
