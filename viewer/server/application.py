"""The parts of the `st.App`: its page, routes and middleware."""

from starlette.middleware import Middleware
from starlette.routing import BaseRoute


def draw() -> None:
    from viewer.page.main import draw_page

    draw_page()


def routes() -> list[BaseRoute]:
    return []


def middleware() -> list[Middleware]:
    return []
