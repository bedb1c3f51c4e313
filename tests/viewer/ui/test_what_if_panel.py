import re

import pytest
from streamlit.testing.v1 import AppTest

import fxlens
from fxlens.model.sizes import parse_size
from fxlens.settings import Settings
from samples.scripts.transformer import LENGTH, WIDTH, Transformer
from tests.corpus import SAMPLES
from viewer.service.document import Document
from viewer.service.view_state import ViewState
from viewer.ui.kit.session import Session


def page():
    from viewer.ui.kit.session import current
    from viewer.ui.panels import what_if

    what_if.draw(current().context())


def test_recompute_opens_on_the_training_step_until_it_is_turned_off():
    bundle = fxlens.load(SAMPLES["transformer"].path)
    backward = max(at for at, graph in enumerate(bundle.graphs) if graph.phase == "backward")
    app = AppTest.from_function(page, default_timeout=90)
    app.session_state["session"] = Session(Document.analysed(bundle, Settings()), ViewState(graph=backward))
    assert app.run().toggle[0].value and not app.exception
    assert "No single recomputation" not in app.text[0].value
    assert not app.toggle[0].set_value(False).run().run().toggle[0].value
    assert "only across the training step" in app.text[0].value


def transformer(stage, **options):
    bundle = fxlens.load(SAMPLES["transformer"].path)
    backward = next(at for at, graph in enumerate(bundle.graphs) if (graph.phase, graph.stage) == ("backward", stage))
    app = AppTest.from_function(page, default_timeout=90)
    document = Document.analysed(bundle, Settings())
    app.session_state["session"] = Session(document, ViewState(graph=backward, options=options))
    assert not app.run().exception
    return app


@pytest.mark.parametrize("stage", ["aot", "pre_fusion", "post_fusion"])
@pytest.mark.parametrize("step", ["0", "1"])
def test_the_dtype_of_one_module_covers_what_it_saves(stage, step):
    options = {"what_if.question": "dtype", "what_if.module": "layers.0", "memory.step": step}
    said = re.search(r"The peak falls from (.*?) to (.*?) \(", transformer(stage, **options).text[0].value)
    before, after = (parse_size(size, "") for size in said.groups())
    # At the least, the layer saves the two wide products of its feed-forward part, and each float loses two bytes.
    assert 2 * (8 * LENGTH * 3 * WIDTH) * 2 <= before - after < before / 2


def test_the_budget_of_a_backward_graph_has_all_weights():
    bundle = fxlens.load(SAMPLES["transformer"].path)
    outcome = fxlens.check(bundle, max_peak="1GiB")
    ((_, backward),) = outcome.budget.steps
    own = outcome.analysis.graphs[backward].memory
    weights, tokens = sum(parameter.nbytes for parameter in Transformer().parameters()), 8 * (LENGTH + 1) * 8
    assert own.resident_bytes < weights
    assert outcome.budget.graphs[backward].needed_bytes == weights + tokens + own.peak_bytes
