import pytest

from docs.scripts.screenshots import JOBS, do
from tests.browser.driver import dashboard, new_page


@pytest.fixture(scope="module")
def url():
    with dashboard() as address:
        yield address


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.picture)
def test_the_answer_is_at_most_one_click_from_the_upload(browser, url, job):
    page = new_page(browser)
    do(job, page, url)
    assert "bug in fxlens" not in page.locator("body").inner_text()
    page.context.close()
