import base64
import gzip
import re
from pathlib import Path

import pytest
from msgspec import Struct
from msgspec.structs import replace

import fxlens
import viewer
from fxlens import fxl
from fxlens.model import Bundle, Run
from fxlens.model.arguments import Call
from fxlens.model.graph import ModuleRecord
from fxlens.model.notes import Note, NoteKind
from planners.analysis import analyse
from tests.corpus import SAMPLES
from tests.viewer.sharing.graphs import SOURCE, chain, node, saved
from tests.viewer.sharing.planting import MARKER, model_classes, planted
from viewer.cli import main
from viewer.report.bug_report import as_markdown, make_repro
from viewer.service.document import Document
from viewer.service.sharing import library
from viewer.service.sharing.links import token_in
from viewer.service.sharing.privacy import view_without_source, without_source
from viewer.service.sharing.text_fields import text_fields
from viewer.service.view_state import ViewState


def text_of(bundle):
    return gzip.decompress(fxl.dumps(bundle)).decode()


def test_every_text_field_of_the_model_is_declared():
    """To pass this after adding a field, say in viewer/service/sharing/text_fields.py what it can hold."""
    fields = [(cls.__name__, name, holds) for cls in model_classes() for name, holds in text_fields(cls).items()]
    assert len(fields) > 50 and [(cls, name) for cls, name, holds in fields if holds is None] == []


def test_a_marker_in_every_field_that_can_hold_source_is_gone():
    bundle = planted(Bundle)
    assert text_of(bundle).count(MARKER) > 100
    assert MARKER not in text_of(without_source(bundle))


def test_a_field_that_nobody_declared_is_removed():
    class Future(Struct):
        host: str
        frames: list[str] = []
        by_line: dict[str, int] = {}
        count: int = 0

    bare = without_source(Bundle([replace(chain(), mesh=Future(MARKER, [MARKER], {MARKER: 1}, 7))]))
    assert MARKER not in text_of(bare) and bare.graphs[0].mesh.count == 7


def test_no_export_has_the_marker(tmp_path, capsys):
    marked = planted(Bundle).graphs[0]
    facts = {name: getattr(marked, name) for name in ("name", "file", "origin", "function", "modules", "notes")}
    graph = replace(chain(loops=[1]), **facts)
    for each in graph.nodes[1:-1]:
        each.source, each.kwargs = marked.nodes[0].source, {"message": marked.nodes[0].args[0]}
    run = replace(chain(), name=f"{MARKER}_1.json", file=f"{MARKER}_1.json", run=Run("profiler_trace"))
    path = saved(tmp_path, graph, run)

    def exports(*flags):
        assert main(["share", path, *flags]) == main(["report", path, "-o", str(tmp_path / "out.html"), *flags]) == 0
        shared = fxl.loads(library.store().data(token_in(capsys.readouterr().out.split()[0]), 1))
        page = (tmp_path / "out.html").read_text()
        analysis = Document.analysed(shared).analysis
        finding = analysis.graphs[0].findings[0]
        repro = make_repro(shared, analysis, 0, finding, False)
        return [
            text_of(shared),
            page + gzip.decompress(base64.b64decode(re.search(r"H4sI[\w+/=]+", page)[0])).decode(),
            as_markdown(shared.graphs[0], finding),
            gzip.decompress(repro.graph).decode() + repro.test + repro.report,
        ]

    assert all(MARKER in text for text in exports())
    assert not any(MARKER in text for text in exports("--no-source"))


def test_the_names_of_skipped_files_are_left_out(tmp_path):
    saved(tmp_path, chain())
    (tmp_path / "secret_host.txt").write_text("Nothing to see.")
    bundle = fxlens.load(tmp_path)
    assert "secret" in text_of(bundle) and "secret" not in text_of(without_source(bundle))


def test_the_page_has_one_way_to_offer_a_file():
    sources = Path(viewer.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if ".download_button(" in path.read_text()] == ["downloads.py"]


def test_attributes_keep_their_modes_and_arguments_their_words():
    attributes = {"padding_mode": "zeros", "run_name": "secret", "cache": Call("PosixPath", ["home", "secret"]), "p": 1}
    graph = chain(modules={"conv": ModuleRecord("Conv", attributes)})
    words = graph.nodes[1].args = ["sum", "cuda:0", "bij,bjk->bik", "s0*2 + 1", "S(0)R"]
    graph.nodes[2].args = ["data/secret.bin", "secret.py:3", "if secret(x): y", Call("PosixPath", ["secret"])]
    bare = without_source(Bundle([graph]))
    assert "secret" not in text_of(bare) and bare.graphs[0].nodes[1].args == words
    assert {"padding_mode": "zeros", "p": 1}.items() <= bare.graphs[0].modules["conv"].attributes.items()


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


@pytest.mark.parametrize("key", ["pass_cycle", "self_loop", "transformer", "chatty_tensor_parallel", "hanging_ranks"])
def test_real_graphs_lose_their_source_and_keep_their_findings(key):
    bundle = fxlens.load(SAMPLES[key].path)
    bare = fxl.loads(fxl.dumps(without_source(bundle)))
    assert not re.search(r'"source":{|\.py:\d', text_of(bare))
    assert '"source"' in text_of(bundle)

    def essence(graphs):
        results = [*(analysis := analyse(graphs)).graphs, analysis.spanning]
        return [([(f.rule, f.nodes) for f in one.findings], one.memory and one.memory.curve) for one in results]

    assert essence(bare) == essence(bundle)


@pytest.mark.parametrize("kind", NoteKind)
def test_a_note_loses_its_folders_and_its_detail_whatever_its_words(kind):
    note = Note.of(kind, "Oh, {file}{detail}", file=r"C:\my secret: a/b.txt", detail="assert secret(x)")
    bare = without_source(Bundle([chain()], "a", [note]))
    assert "secret" not in text_of(bare)
    assert [left.kind for left in bare.notes] == [kind]


def test_a_search_for_source_goes_and_one_for_names_stays():
    searches = ["source:secret", "secret/model", "model.py", SOURCE.code, "layers.0 op:mm|linear"]
    assert [view_without_source(ViewState(search=text)).search for text in searches] == ["", "", "", "", searches[-1]]
