"""The state of a page, without a page."""

from fxlens.model import Bundle
from viewer.service.document import Document
from viewer.service.view_state import ViewState
from viewer.ui.kit.context import Context


def opened(graph):
    context = Context(Document.analysed(Bundle([graph])), ViewState(), change_settings=None)
    context.select_worst()
    return context
