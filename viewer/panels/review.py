"""The Review tab: a share's comments and revisions."""

from viewer.page.context import Context


def applies(context: Context) -> bool:
    return False


def draw(context: Context) -> None:
    """Draws the tab."""
