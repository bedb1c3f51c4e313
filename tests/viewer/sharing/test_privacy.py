import gzip
import re

import pytest

import fxlens
import samples
from fxlens import fxl
from fxlens.model import Bundle
from planners.analysis import analyse
from tests.viewer.sharing.graphs import SOURCE, chain, node
from viewer.sharing.privacy import without_source


def text_of(bundle):
    return gzip.decompress(fxl.dumps(bundle)).decode()


def test_source_goes_from_every_place_and_the_original_keeps_it():
    graph = chain(file="/home/ada/secret_project/dump.txt", subgraphs={"body": chain()})
    graph.nodes[1].members = [node("inner", "x")]
    graph.nodes[2].kwargs = {"message": f'File "{SOURCE.file}", line 3, in forward\n    assert secret_check'}
    graph.notes = [f"Not understood: {SOURCE.code}", "The dump is cut off."]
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
