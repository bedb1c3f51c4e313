"""The jobs that the README and the how-to pages show in their pictures."""

import pytest

from docs.scripts.screenshots import JOBS, do


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.picture)
def test_the_answer_is_at_most_one_click_from_the_upload(page, home, job):
    do(job, page, home)
    assert "bug in fxlens" not in page.locator("body").inner_text()
