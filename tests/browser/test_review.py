"""An author and a reviewer, each in a browser context of their own."""

import pytest
from playwright.sync_api import expect

from tests.browser.driver import DRAWN, dashboard, free_port, new_page
from tests.browser.review_steps import (
    close_dialog,
    comment,
    create_link,
    open_dialog,
    open_review_tab,
    shown_comments,
    upload,
)
from tests.viewer.sharing.graphs import HEALTHY, MARKUP, SELF_LOOP, SOURCE, chain, marked_up, saved
from tests.viewer.sharing.team import TOKEN, team_server
from viewer.cli import main

FUSED = "op1_op2_op3_op4"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with team_server(tmp_path_factory.mktemp("review") / "shares.db") as running:
        yield running.url


def test_share_comment_reply_revise_revoke(browser, server):
    author, reviewer = new_page(browser), new_page(browser)
    upload(author, server, SELF_LOOP)
    dialog = open_dialog(author)
    expect(dialog).to_contain_text("This stores 1 graph with 2 nodes")
    expect(dialog).to_contain_text("works on this machine only")
    link = create_link(author, dialog)

    reviewer.goto(link)
    expect(reviewer.locator(DRAWN)).to_have_attribute("data-selected", FUSED)
    comment(reviewer, "Is this the weak edge?", name="Grace")
    reviewer.get_by_role("button", name="Mark as expected").click()
    dialog = open_dialog(reviewer)
    expect(dialog.get_by_role("button", name="Download the report")).to_be_visible()
    expect(dialog.get_by_role("button", name="Revoke")).to_have_count(0)
    close_dialog(reviewer)

    # The author does nothing to see these.
    expect(shown_comments(author)).to_have_text(["Is this the weak edge?"])
    expect(author.locator(".fx-findings .chip")).to_have_text("expected")
    badges = "canvas => canvas.canvas.scene.boxes.flatMap(box => (box.badges ?? []).map(badge => badge.kind))"
    assert "comment" in author.locator(DRAWN).evaluate(badges)
    thread = author.locator(".st-key-comments")
    thread.get_by_role("button", name="Reply").click()
    thread.get_by_placeholder("Your reply").fill("Yes, a fix is coming.")
    thread.get_by_role("button", name="Send").click()
    expect(shown_comments(reviewer)).to_have_text(["Is this the weak edge?", "Yes, a fix is coming."])
    reviewer.locator(".st-key-comments").get_by_role("button", name="Resolve").click()
    expect(thread).to_contain_text("Resolved by Grace")

    panel = open_review_tab(author)
    panel.locator('input[type="file"]').set_input_files(HEALTHY)
    expect(panel.get_by_text("ir_pre_fusion")).to_be_visible()
    panel.get_by_role("button", name="Add revision").click()
    reviewer.get_by_role("button", name="Open revision 2").click()
    changes = reviewer.locator(".st-key-panel_review")
    expect(changes).to_contain_text("1 finding went away")
    expect(changes).to_contain_text("unfused")
    expect(changes.get_by_role("button", name="Add revision")).to_have_count(0)

    # A new tab has only the cookie, as after a restart of the browser.
    tab = author.context.new_page()
    author.close()
    tab.goto(server)
    tab.get_by_text("My shares").click()
    expect(tab.locator(".st-key-my_shares code")).to_have_text(link)
    tab.get_by_role("button", name="Revoke").click()
    expect(reviewer.get_by_role("alert")).to_contain_text("revoked")
    expect(reviewer.locator(DRAWN)).to_have_count(0)
    reviewer.get_by_text("My shares").click()
    expect(reviewer.get_by_text("You have none yet")).to_be_visible()

    tab.get_by_role("button", name="Delete", exact=True).click()
    tab.get_by_role("button", name="Delete for good").click()
    expect(tab.get_by_text("You have none yet")).to_be_visible()
    for page in (tab, reviewer):
        page.context.close()


def assert_inert(page):
    assert page.evaluate("window.pwned") is None
    assert page.locator('img[src="x"], a[href="x"], .katex').count() == 0
    assert page.locator("strong", has_text="bold").filter(has_not_text="**").count() == 0


def test_markup_stays_text_on_the_page_and_in_the_report(browser, server, tmp_path, capsys):
    assert main(["share", saved(tmp_path, marked_up()), "--server", server, "--token", TOKEN, "--owner-link"]) == 0
    owner_link = capsys.readouterr().err.split()[-1]
    page = new_page(browser)
    page.goto(f"{owner_link}&panel=review")
    comment(page, MARKUP, name=MARKUP)
    expect(page.locator(".st-key-review_threads")).to_contain_text(MARKUP)
    expect(page.get_by_role("button", name="Add revision")).to_be_visible()
    assert "owner=" not in page.url
    assert_inert(page)

    with page.expect_download() as download:
        page.get_by_role("button", name="Report", exact=True).click()
    download.value.save_as(tmp_path / "report.html")
    page.context.close()

    page, requests = new_page(browser), []
    page.context.set_offline(True)
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator('[data-state="drawn"]')).to_have_attribute("data-highlighted", MARKUP)
    expect(page.locator("#node")).to_contain_text(MARKUP)
    expect(page.locator("#plot")).to_contain_text("peak 1 KiB")
    page.locator("nav a", has_text="Peak").click()
    expect(page.locator("article:visible")).to_contain_text("The largest alive there")
    assert_inert(page)
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []
    page.context.close()


def test_a_link_holds_the_view_and_the_settings_and_can_leave_out_the_source(browser, tmp_path):
    graph = chain(shape=("s0",))
    environment = {"FXLENS_DATA_DIR": str(tmp_path)}
    port, author, reviewer = free_port(), new_page(browser), new_page(browser)
    (facts := tmp_path / "facts.toml").write_text(f"rank = 0  # {SOURCE.code}")
    arguments = saved(tmp_path, chain(), graph), "--dim", "s0=1024", "--declare", str(facts)
    with dashboard(*arguments, port=port, env=environment) as url:
        author.goto(f"{url}&graph=1&node=n2&panel=nodes")
        expect(author.get_by_test_id("node-details")).to_contain_text(SOURCE.code)
        dialog = open_dialog(author)
        dialog.get_by_text("Leave out source lines").click()
        link = create_link(author, dialog)
        assert b"secret" not in (tmp_path / "shares.db").read_bytes()
        author.context.close()
        reviewer.goto(link)
        expect(reviewer.get_by_test_id("node-details")).to_contain_text("4 KiB")
        assert "secret" not in reviewer.content()
        reviewer.goto("about:blank")
    with dashboard(port=port, env=environment):
        reviewer.goto(link)
        expect(reviewer.locator(DRAWN)).to_have_attribute("data-selected", "n2")
        expect(reviewer.get_by_test_id("node-details")).to_contain_text("4 KiB")
        expect(reviewer.locator(".st-key-panel_nodes")).to_be_visible()
        assert "secret" not in reviewer.content()
    reviewer.context.close()
