"""The HTTP server around the page: its routes, its guards and sign-in."""

from viewer.service.deployment import is_team_server  # The first release offered it here.

__all__ = ["is_team_server"]
