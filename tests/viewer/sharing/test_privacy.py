import gzip
import re

import pytest

import fxlens
import samples
from fxlens import fxl
from fxlens.model import Bundle
from fxlens.model.notes import Note, NoteKind
from planners.analysis import analyse
from tests.viewer.sharing.graphs import SOURCE, chain, node
from viewer.service.sharing.privacy import view_without_source, without_source
from viewer.service.view_state import ViewState


def text_of(bundle):
    return gzip.decompress(fxl.dumps(bundle)).decode()


def test_source_goes_from_every_place_and_the_original_keeps_it():
    graph = chain(file="/home/ada/secret_project/dump.txt", subgraphs={"body": chain()})
    graph.nodes[1].members = [node("inner", "x")]
    graph.nodes[2].kwargs = {"message": f'File "{SOURCE.file}", line 3, in forward\n    assert secret_check'}
    graph.notes = [f"Not understood: {SOURCE.code}", Note.of(NoteKind.CUT_OFF, "The dump is cut off.")]
    bundle = Bundle(
        [graph], name=r"C:\secret_project\dump.txt", notes=["/home/ada/secret_project/dumps: skipped 2 files."]
    )
    before = text_of(bundle)

    bare = without_source(bundle)
    assert "secret" not in text_of(bare)
    assert (bare.name, bare.graphs[0].file, bare.graphs[0].notes[1]) == ("dump.txt", "dump.txt", "The dump is cut off.")
    assert text_of(bundle) == before


@pytest.mark.parametrize("key", ["pass_cycle", "self_loop", "transformer"])
def test_real_graphs_lose_their_source_and_keep_their_findings(key):
    bundle = fxlens.load(next(sample.path for sample in samples.catalogue() if sample.key == key))
    bare = fxl.loads(fxl.dumps(without_source(bundle)))
    assert not re.search(r'"source"|\.py:\d', text_of(bare))
    assert '"source"' in text_of(bundle)

    def essence(graphs):
        results = analyse(graphs).graphs
        return [([(f.rule, f.nodes) for f in one.findings], one.memory and one.memory.curve) for one in results]

    assert essence(bare) == essence(bundle)


@pytest.mark.parametrize("kind", [kind for kind in NoteKind if kind.can_quote_source])
def test_a_note_loses_its_folders_and_its_detail_whatever_its_words(kind):
    note = Note.of(kind, "Oh, {file}{detail}", file=r"C:\my secret: a/b.txt", detail="assert secret(x)")
    bare = without_source(Bundle([chain()], "a", [note]))
    assert "secret" not in text_of(bare)
    assert [left.kind for left in bare.notes] == [kind]


def test_a_search_for_source_goes_and_one_for_names_stays():
    searches = ["source:secret", "secret/model", "model.py", SOURCE.code, "layers.0 op:mm|linear"]
    assert [view_without_source(ViewState(search=text)).search for text in searches] == ["", "", "", "", searches[-1]]
