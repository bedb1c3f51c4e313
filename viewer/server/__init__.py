"""The HTTP server around the page."""

from viewer.server.deployment import current


def is_team_server() -> bool:
    """Whether this process is `fxlens serve`."""
    return current().team
