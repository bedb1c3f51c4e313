from urllib.parse import urljoin

import pytest

from tests.browser.driver import dashboard, new_page


@pytest.fixture(scope="session")
def home():
    """The URL of a dashboard's start page, for every test that opens a sample or uploads its own files."""
    with dashboard() as url:
        yield url


@pytest.fixture(scope="module")
def _warm_page(browser):
    return new_page(browser)


@pytest.fixture
def page(_warm_page):
    """A page that remembers nothing, but has Streamlit's scripts compiled if an earlier test has loaded them."""
    size = _warm_page.viewport_size
    yield _warm_page
    if _warm_page.url.startswith("http"):
        _warm_page.goto(urljoin(_warm_page.url, "/health"))  # It has the dashboard's origin, and runs no script.
        _warm_page.evaluate("localStorage.clear(), sessionStorage.clear()")
    _warm_page.set_viewport_size(size)
    _warm_page.mouse.move(0, 0)
