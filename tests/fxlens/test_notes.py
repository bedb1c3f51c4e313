"""Notes keep their kinds through files and processes, and the sentences of version 1 files get theirs."""

import copy
import gzip
import json
import pickle

import pytest

from fxlens import Bundle, Graph, fxl
from fxlens.model import Note, NoteKind
from fxlens.readers import read_paths
from tests.fxlens.readers.dumps import dump

CRASH = Note.of(NoteKind.CRASH, "It stopped with {exception}{detail}", exception="KeyError", detail="{file}")

# As the first release wrote them. No `secret` may be left in a share without source.
VERSION_ONE = {
    "stopped": [
        "The program stopped with AssertionError: assert secret(x)",
        "The program stopped with KeyboardInterrupt",
    ],
    "crash": [
        "The program failed on this graph with KeyError: 'secret/b: c'",
        "Exporting Net failed with RuntimeError: secret",
        "/secret/a.log: PyTorch seldom logs the graph that it crashes on, and `fxlens run` records it. "
        "A compile failed with KeyError: secret",
    ],
    "capture_failed": ["A graph may be missing, because capture failed at scopes.py:12 with TypeError: secret"],
    "not_recorded": ["PyTorch 2.4.0 has no hook for fusion.", "Its allocations are not recorded: line 3: secret."],
    "left_out": [
        r"Skipped C:\my secret\a.txt, line 3: it failed with Oops: secret.",
        "secret/a.log, line 9: the graph that starts here is cut off. It is left out.",
        "run.zip/my secret/output_code.py: the generated code is left out, as it fits no scheduler graph beside it.",
        "The graph that starts at line 4 is cut off, and is left out.",
    ],
    "cut_off": [
        "The dump is cut off after op3. The findings and the memory cover only the nodes up to it.",
        "secret/a.log: the log is cut off in the record at line 70.",
        "secret/a.log.gz: this compressed file is cut off. The graphs before the cut are shown.",
    ],
    "lines_skipped": [
        "1 line was not understood; the first is line 2.",
        "secret/a.log: 1,200 records were not understood; the first is line 2.",
    ],
    "unused_declaration": ["my secret/facts.toml declares lib.op, which no node calls."],
    "foreign_files": ["my secret/dumps: skipped 1 file (a.png) with no graph."],
    "shapes_unknown": ["The shape of mm could not be inferred: it failed with Sizes."],
    "assumption": ["The nodes have no attributes, so their order was taken from the edges."],
    "free_text": ["Our secret job failed with KeyError: 3"],
}


def stored(version, notes):
    body = {"name": "body", "kind": "fx", "nodes": [], "notes": notes}
    bundle = {"graphs": [body | {"subgraphs": {"body": body}}], "notes": notes}
    return json.dumps({"format": "fxlens", "version": version, "bundle": bundle}).encode()


@pytest.mark.parametrize("kind", VERSION_ONE)
def test_version_one_notes_keep_their_words_and_get_their_kinds(kind):
    sentences = VERSION_ONE[kind]
    opened = fxl.loads(stored(1, sentences))
    for bundle in (opened, fxl.loads(fxl.dumps(opened))):
        for holder in (bundle, bundle.graphs[0], bundle.graphs[0].subgraphs["body"]):
            assert [(note, note.kind) for note in holder.notes] == [(sentence, kind) for sentence in sentences]
    assert not [note for note in opened.notes if "secret" in repr(note.without_source().facts)]


def test_words_decide_nothing_in_a_newer_file():
    notes = fxl.loads(stored(2, [VERSION_ONE["crash"][0], {"kind": "of_a_later_release", "wording": "Hm."}])).notes
    assert [(note.kind, note.kind.can_hide_fault) for note in notes] == [("free_text", False), ("unknown", True)]


def test_a_note_is_a_string_that_keeps_its_facts():
    assert json.dumps([CRASH]) == '["It stopped with KeyError: {file}"]'
    assert CRASH.without_source() == "It stopped with KeyError."
    saved = fxl.loads(fxl.dumps(Bundle([Graph("g", "fx", [])], notes=[CRASH]))).notes[0]
    assert {note.facts for note in (saved, copy.deepcopy(CRASH), pickle.loads(pickle.dumps(CRASH)))} == {CRASH.facts}


def test_a_file_with_typed_notes_says_that_it_is_newer_than_version_one():
    assert json.loads(gzip.decompress(fxl.dumps(Bundle([], notes=[CRASH]))))["version"] > 1


def test_a_crash_outlasts_the_cap_on_notes(tmp_path):
    remarks = [Note.of(NoteKind.REMARK, f"Remark {number}.") for number in range(50)]
    fxl.write(Bundle([Graph("g", "fx", [])], notes=[*remarks, CRASH]), tmp_path / "a.fxl")
    notes = read_paths([tmp_path / "a.fxl"]).notes
    assert (notes[0].kind, notes[-1], notes[-1].kind.can_hide_fault) == ("crash", "11 more notes are left out.", False)


def test_a_reader_records_the_kind_and_the_line(tmp_path):
    (tmp_path / "ir_post_fusion.txt").write_text("what is this\n" + dump("backward_2.1", "ir_post_fusion"))
    [note] = read_paths([tmp_path / "ir_post_fusion.txt"]).graphs[0].notes
    assert (note.kind, note.facts.line, note.facts.count) == (NoteKind.LINES_SKIPPED, 1, 1)
