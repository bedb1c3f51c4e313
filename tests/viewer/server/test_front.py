import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from viewer.server.front import Front


def through_front(kind, path, query=b"", **headers):
    """The paths that reached the app behind, and the messages that the front sent by itself."""
    reached, sent = [], []

    async def app(scope, receive, send):
        reached.append(scope["path"])

    async def send(message):
        sent.append(message)

    pairs = [(name.encode(), text.encode()) for name, text in headers.items()]
    scope = {"type": kind, "path": path, "query_string": query, "headers": pairs}
    with ThreadPoolExecutor(1) as pool:  # Playwright may have left an event loop running on this thread.
        pool.submit(asyncio.run, Front(app, "/fx")(scope, None, send)).result()
    return reached, sent


@pytest.mark.parametrize("path", ["/fx/static/a.js", "/static/a.js"])
def test_a_proxy_may_keep_the_prefix_or_take_it_off(path):
    assert through_front("http", path)[0] == ["/fx/static/a.js"]


def test_a_link_without_the_final_slash_keeps_its_token():
    assert (b"location", b"/fx/?share=abc") in through_front("http", "/fx", b"share=abc")[1][0]["headers"]


def test_only_the_page_s_own_origin_may_open_a_session():
    own = through_front("websocket", "/fx/_stcore/stream", host="team.test", origin="https://team.test")
    assert own == (["/fx/_stcore/stream"], [])
    reached, [refusal] = through_front("websocket", "/fx/_stcore/stream", host="team.test", origin="https://other.test")
    assert (reached, refusal["code"]) == ([], 1008)
