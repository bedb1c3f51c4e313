import random

from planners import dependency
from tests.fxlens.readers import dumps, fuzz


def test_damaged_files_give_a_graph_or_a_clear_refusal():
    seeds = fuzz.seeds()
    assert len(seeds) > 8
    faults = {}
    for name, upload in seeds.items():
        chance = random.Random(min(upload))
        for _ in range(6):
            if fault := fuzz.fault_in(fuzz.damaged(upload, chance)):
                faults[name] = fault
    assert faults == {}


def test_the_fuzzer_notices_a_fault_in_a_reader_or_a_pass(monkeypatch):
    upload = {"graph.py": dumps.dump("forward_1.0", "fx_graph_readable").encode()}
    assert fuzz.fault_in(upload) is None
    monkeypatch.setattr(dependency, "Structure", lambda graph: [][0])
    assert "The pass failed" in fuzz.fault_in(upload)
    monkeypatch.setattr("fxlens.readers.fx.text.scanning.Scan", lambda *arguments: {}[0])
    assert "KeyError" in fuzz.fault_in(upload)


def test_json_lines_are_damaged_too():
    upload = {"log.jsonl": b'{"log": "one"}\n{"log": "two"}\n'}
    assert len({fuzz.damaged(upload, random.Random(seed))["log.jsonl"] for seed in range(20)}) > 5
