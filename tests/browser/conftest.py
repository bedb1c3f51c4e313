import pytest
from playwright.sync_api import expect

from tests.browser.driver import PATIENCE_MS, chromium

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running
