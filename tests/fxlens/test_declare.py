import pytest

from fxlens import Unreadable
from fxlens.model import Bundle, Graph, Node, Ref
from fxlens.model.graph import Declarations, OpDeclaration
from fxlens.settings.declare import parse_declarations, with_declarations


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("rnak = 1", ["rnak", "rank, ranks, ops, workspace"]),
        ('[ops."a.b"]\nsync = true', ['ops."a.b".sync', "writes, syncs, uses_current_device, workspace_bytes"]),
        ('[ops."a.b"]\nwrites = 2', ['ops."a.b".writes', "list"]),
        ("[ops.a.b]\nwrites = [2]", ['[ops."a.b"]']),
        ("[ranks.one]", ["ranks.one", "number"]),
        ("[ranks.1]\nowns = 1", ["ranks.1.owns", "cuda:1"]),
        ('[ranks.1]\nowns = "cuda1"', ["ranks.1.owns", "cuda:1"]),
        ('[ranks.1]\ncurrent = "gpu:1"', ["ranks.1.current", "cuda:1"]),
        ("[workspace]\neffective_bytes = -1", ["workspace.effective_bytes", "-1"]),
        ("[workspace]\ncontexts = true", ["workspace.contexts"]),
        ("workspace = 3", ["workspace", "table"]),
        ("rank = ", ["TOML"]),
    ],
)
def test_a_mistake_names_the_key_and_the_choices(text, words):
    with pytest.raises(Unreadable) as refusal:
        parse_declarations(text, "facts.toml")
    assert all(word in str(refusal.value) for word in ["facts.toml", *words])


def test_declarations_add_to_what_capture_recorded_and_a_misspelled_op_is_noted():
    recorded = Declarations(ops={"table.scatter": OpDeclaration(writes=[2])})
    graph = Graph("g", "fx", [Node("n", "call_function", "table.scatter.default")], rank=3, declarations=recorded)
    text = '\ufeffrank = 1\r\n[ops."table::scatter"]\r\nsyncs = true\r\n[ops."table.scater"]\r\n'
    bundle = with_declarations(Bundle([graph]), text, "facts.toml")
    assert bundle.graphs[0].rank == 3
    assert bundle.graphs[0].declarations.ops["table.scatter"] == OpDeclaration(writes=[2], syncs=True)
    assert ["table.scater" in note and "table.scatter" in note for note in bundle.notes] == [True]


@pytest.mark.parametrize(("position", "notes"), [(2, 0), (1, 1), (3, 1)])
def test_a_written_argument_that_is_no_tensor_is_noted(position, notes):
    graph = Graph("g", "fx", [Node("n", "call_function", "table.scatter", [Ref("rows"), 0.5, Ref("table")])])
    bundle = with_declarations(Bundle([graph]), f'[ops."table.scatter"]\nwrites = [{position}]', "facts.toml")
    assert ["only at 0, 2" in note for note in bundle.notes] == [True] * notes


@pytest.mark.parametrize("text", ["```toml\r\nrank =\xa01\r\n```", "\x1b[01;31m\x1b[Krank\x1b(B\x1b[m = 1\u200b"])
def test_text_pasted_from_a_chat_or_a_terminal_reads_the_same(text):
    assert parse_declarations(text) == Declarations(rank=1)


def test_two_spellings_of_one_op_add_up():
    text = '[ops."table.scatter.default"]\nwrites = [0]\n[ops."table::scatter"]\nsyncs = true\nwrites = [1]'
    assert parse_declarations(text).ops == {"table.scatter": OpDeclaration(writes=[0, 1], syncs=True)}
