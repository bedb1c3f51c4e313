import gzip
import json
import os
import zlib
from pathlib import Path

import msgspec
import pytest

import fxlens
from fxlens import Bundle, Graph, Unreadable, fxl
from fxlens.model import Call, Edge, Name, Node, Ref, Seq, SourceLine, Value
from fxlens.model.notes import NoteFacts

VERSION_ONE = (
    '{"format":"fxlens","version":1,"bundle":{"graphs":[{"name":"g","kind":"fx","nodes":['
    '{"name":"x","op":"placeholder","outputs":[{"name":"x","kind":"tensor","dtype":"f32","shape":[8,"s0"]}]},'
    '{"name":"output","op":"output","args":[["seq",[["ref","x"]],true]],"reads":[{"value":"x"}]}]}]}}'
)


def bundle():
    arguments = [Ref("a"), Seq([1, 1.0, True, None, "1"]), Name("inf"), Call("slice", [1, None]), 2**63 - 1]
    node = Node("a", "call_function", "f", arguments, reads=[Edge("a")], outputs=[Value("a", shape=(2, "s0"))])
    node.source = SourceLine("模型.py", 3)
    return Bundle([Graph("g", "fx", [node], dims={"s0": 4})], name="run", notes=["A note."])


def test_a_bundle_comes_back_as_it_was(tmp_path):
    fxlens.save(bundle(), tmp_path / "any.name")
    loaded = fxlens.load(tmp_path / "any.name")
    assert loaded == bundle()
    assert list(map(type, loaded.graphs[0].nodes[0].args[1].items)) == [int, float, bool, type(None), str]
    assert fxl.dumps(loaded) == fxl.dumps(bundle())


def test_version_one_stays_readable():
    [graph] = fxl.loads(gzip.compress(VERSION_ONE.encode())).graphs
    assert graph.nodes[0].outputs[0].shape == (8, "s0")
    assert graph.nodes[1].args == [Seq([Ref("x")], is_tuple=True)]


def test_unknown_fields_are_passed_over():
    assert fxl.loads(VERSION_ONE.replace('"kind":"fx"', '"kind":"fx","later":[1]').encode()).graphs[0].name == "g"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (fxl.dumps(bundle())[:-9], "cut off"),
        (fxl.dumps(bundle())[:-8] + bytes(8), "damaged"),
        (VERSION_ONE.replace('"kind":"fx"', '"kind":"fx","wrapper":[{"action":"view"}]').encode(), "whose storage"),
        (gzip.compress(b"hello"), "not an .fxl file"),
        (b'{"format":"fxlens","version":3,"bundle":7}', "version 3 .* upgrade"),
        (VERSION_ONE.replace('"version":1', '"version":3').encode(), "version 3 .* upgrade"),
        (VERSION_ONE.replace('"op":"output"', '"op":4').encode(), r"damaged.*nodes\[1\].op"),
        (VERSION_ONE.replace('[{"name":"x","kind"', '[{"name":"y","kind"').encode(), "'x' must have one result"),
        (VERSION_ONE.replace('"name":"output"', '"name":"x"').encode(), "2 nodes .* named 'x'"),
        (VERSION_ONE.replace('["ref","x"]', '["seq",[' * 60 + "]]" * 60).encode(), "nest more than 50"),
        (VERSION_ONE.replace('["ref","x"]', '["seq",[' * 9000 + "]]" * 9000).encode(), "nest more than 50"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_newer_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(Unreadable, match=rf"^my\.fxl: .*{cause}"):
        fxl.loads(content, "my.fxl")


def test_a_bomb_is_refused():
    packer = zlib.compressobj(9, wbits=31)
    bomb = b"".join(packer.compress(b" " * (1 << 20)) for _ in range(140)) + packer.flush()
    with pytest.raises(Unreadable, match="500 times its size"):
        fxl.loads(bomb)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "graph.fxl"
    path.write_bytes(b"old")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*graph\.fxl"):
        fxlens.save(bundle(), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_a_path_that_is_not_utf8_can_be_saved():
    assert fxl.loads(fxl.dumps(Bundle([Graph("g", "fx", [], file="a\udcffb")]))).graphs[0].file == "a?b"


def test_a_live_module_is_saved_without_its_weights(tmp_path):
    import torch

    traced = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU()))
    fxlens.save(traced, tmp_path / "live.fxl")
    [graph] = fxlens.load(tmp_path / "live.fxl").graphs
    assert [node.name for node in graph.nodes] == [node.name for node in traced.graph.nodes]
    content = gzip.decompress((tmp_path / "live.fxl").read_bytes())
    assert json.loads(content)["version"] == fxl.VERSION
    assert len(content) < 8000


def test_every_field_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "fxl-format.md").read_text()
    sections = {section.partition("\n")[0]: section for section in page.split("\n### ")}
    _, structs = msgspec.json.schema_components([Bundle, NoteFacts], schema_hook=lambda _: {"type": "object"})
    assert {"Graph", "Node", "Value", "Ref"} <= structs.keys()
    undocumented = [
        f"{name}.{field}"
        for name, schema in structs.items()
        for field in (*schema.get("properties", ()), *schema.get("enum", ()))
        if f"`{field}`" not in sections.get(name, page if "enum" in schema else "")
    ]
    assert undocumented == []
