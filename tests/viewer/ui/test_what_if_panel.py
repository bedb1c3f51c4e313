from streamlit.testing.v1 import AppTest

import fxlens
import samples
from fxlens.settings import Settings
from viewer.service.document import Document
from viewer.service.view_state import ViewState
from viewer.ui.kit.session import Session


def page():
    from viewer.ui.kit.session import current
    from viewer.ui.panels import what_if

    what_if.draw(current().context())


def test_recompute_opens_on_the_training_step_until_it_is_turned_off():
    bundle = fxlens.load(next(sample.path for sample in samples.catalogue() if sample.key == "transformer"))
    backward = max(at for at, graph in enumerate(bundle.graphs) if graph.phase == "backward")
    app = AppTest.from_function(page, default_timeout=90)
    app.session_state["session"] = Session(Document.analysed(bundle, Settings()), ViewState(graph=backward))
    assert app.run().toggle[0].value and not app.exception
    assert "No single recomputation" not in app.text[0].value
    assert not app.toggle[0].set_value(False).run().run().toggle[0].value
    assert "only across the training step" in app.text[0].value
