"""What the page calls for sharing. The store is imported only once a share is needed."""

from fxlens.errors import Unreadable
from viewer.document import Document
from viewer.page.context import Context
from viewer.view_state import ViewState


def sign_in_gate() -> bool:
    """Whether the visitor may see the page."""
    return True


def open_link(token: str) -> tuple[Document, ViewState]:
    raise Unreadable("This link", "no share has it.")


def close_link() -> None:
    """The visitor opened something else."""


def share_button(context: Context) -> None:
    """The header's buttons."""


def draw_comments(context: Context) -> None:
    """The comments on the selection."""


def comment_counts(context: Context) -> dict[str, int]:
    return {}


def expected_findings(context: Context) -> set[str]:
    return set()


def draw_my_shares() -> None:
    """The visitor's own shares."""
