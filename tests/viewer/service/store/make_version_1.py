"""Writes data/version_1: an .fxl file and a database as the first release stores them.

    python -m tests.viewer.service.store.make_version_1

After that release those files never change. For a later format, write another folder beside them.
"""

import json
import os
import shutil
from pathlib import Path

import msgspec

import fxlens
import samples
from fxlens import fxl
from fxlens.model import Bundle
from fxlens.settings import Settings, apply_settings
from tests.viewer.service.store.examples import ADA
from viewer.service.document import Document, finding_key, graph_keys
from viewer.service.store.keys import share_id_of
from viewer.service.store.records import Snapshot, Target
from viewer.service.store.store import Store
from viewer.service.view_state import ViewState

FOLDER = Path(__file__).with_name("data") / "version_1"
DUMPS = [
    "tests/fxlens/readers/fx/data/traced.pkl",
    "tests/fxlens/readers/fx/data/model.pt2",
    "tests/fxlens/readers/fx/data/dynamo.txt",
    "tests/corpus/data/scheduler/simulator/multi_output.json",
    "tests/corpus/data/scheduler/multi_output",
    "tests/corpus/data/scheduler/dynamic_shapes",
    "tests/corpus/data/sharding/dp_tp.txt",
]
REMAINING_FIELDS = FOLDER.with_name("remaining_fields.json")
"""A made-up graph with the fields that no sample and no dump fills."""


def fields_in(part):
    """Those that are not at their default, as `Class.field`."""
    if isinstance(part, msgspec.Struct):
        for field in msgspec.structs.fields(part):
            value = getattr(part, field.name)
            if value != (field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()):
                yield f"{type(part).__name__}.{field.name}"
                yield from fields_in(value)
    elif isinstance(part, list | tuple | dict):
        for item in part.values() if isinstance(part, dict) else part:
            yield from fields_in(item)


def covering_bundle():
    """The smallest real graphs that each add a field."""
    bundles = [apply_settings(fxlens.load(os.path.relpath(one.path)), one.settings) for one in samples.catalogue()]
    bundles += map(fxlens.load, DUMPS)
    real = sorted((graph for bundle in bundles for graph in bundle.graphs), key=lambda graph: len(graph.nodes))
    graphs, covered = [], set()
    for graph in [*real, *fxl.loads(REMAINING_FIELDS.read_bytes()).graphs]:
        if new := set(fields_in(graph)) - covered:
            graphs.append(graph)
            covered |= new
    return Bundle(graphs, name="version 1", notes=["Every field of the format is in here."])


def write_database(data):
    sample = next(sample for sample in samples.catalogue() if sample.key == "self_loop")
    document = Document.analysed(fxlens.load(os.path.relpath(sample.path)))
    at, finding = next((at, part.findings[0]) for at, part in enumerate(document.analysis.graphs) if part.findings)
    graph, key, node = graph_keys(document)[at], finding_key(finding), finding.nodes[0]
    view = ViewState(
        graph=at, subgraph=("body",), node=node, finding=key, mode="path", anchor="op0", path_end=node, depth=3,
        open_groups=("layers.0",), revealed=node, colour="dtype", search="op", panel="review", plot_range=(0, 1),
        options={"memory.budget": "1GiB"},
    )  # fmt: skip
    settings = Settings("f32[8]", {"s0": 4}, "tp=2", {"x": "R"}, "rank = 0", "cluster.toml")
    store = Store(str(FOLDER / "shares.db"))
    token = store.create("Self-loop", Snapshot(fxl.dumps(document.original), Settings(), view), [ADA], 2.0**35)
    store.revise(share_id_of(token), ADA, Snapshot(data, settings, ViewState(), True, "Ada", "Every field"))
    thread = store.comment(token, 1, Target(graph, finding=key), "Bob", "Is this the weak edge? ✓")
    store.reply(token, 2, thread, "Ada", "Yes.\nFixed.")
    store.resolve(token, thread, "Bob")
    store.comment(token, 1, Target(graph, ("body",), node), "Bob", "On a node")
    store.mark_expected(token, graph, key, "Ada")
    store.revoke(share_id_of(store.create("Revoked", Snapshot(b"", Settings(), ViewState()), [ADA])), ADA)
    held = {"token": token, "view": view, "settings": settings}
    (FOLDER / "share.json").write_text(json.dumps(msgspec.to_builtins(held), indent=2) + "\n")


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    fxl.write(covering_bundle(), FOLDER / "graphs.fxl")
    write_database((FOLDER / "graphs.fxl").read_bytes())
