import contextlib

import pytest
import torch

import fxlens
from benchmarks.fake_mesh import fake_group
from fxlens.capturing.session import capture


class Captured:
    """What a `with` block recorded, read back from the file."""

    bundle = None

    @property
    def graphs(self):
        return self.bundle.graphs

    def stages(self):
        return [(graph.stage, graph.phase) for graph in self.graphs]

    def only(self, stage, phase=None):
        (graph,) = [g for g in self.graphs if g.stage == stage and phase in (None, g.phase) and not g.after_pass]
        return graph


@pytest.fixture(scope="session")
def capturing(tmp_path_factory):
    @contextlib.contextmanager
    def record(faults_expected=False, **options):
        path, captured = tmp_path_factory.mktemp("capture") / "out.fxl", Captured()
        torch.compiler.reset()
        try:
            with capture(path, **options):
                yield captured
        finally:
            captured.bundle = fxlens.fxl.loads(path.read_bytes())
        assert faults_expected or not [note for note in captured.bundle.notes if "capture failed" in note]

    return record


@pytest.fixture
def fake_ranks():
    """This process as rank 1 of 4."""
    with fake_group(4, rank=1):
        yield
