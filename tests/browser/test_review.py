"""An author and a reviewer, each in a browser context of their own."""

import base64
import csv
import gzip
import re

import pytest
from playwright.sync_api import expect

from tests.browser.driver import DRAWN, dashboard, free_port, new_page
from tests.browser.review_steps import (
    add_revision,
    close_dialog,
    comment,
    create_link,
    downloaded,
    open_dialog,
    open_review_tab,
    shown_comments,
    upload,
)
from tests.corpus import SAMPLES
from tests.viewer.sharing.graphs import HEALTHY, MARKUP, SELF_LOOP, SOURCE, chain, marked_up, saved
from tests.viewer.sharing.team import TOKEN, team_server
from viewer.cli import main

FUSED = "op1_op2_op3_op4"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with team_server(tmp_path_factory.mktemp("review") / "shares.db") as running:
        yield running.url


def test_comments_from_the_draft_to_the_revoked_share(browser, server):
    author, reviewer = new_page(browser), new_page(browser)
    upload(author, server, SELF_LOOP)
    dialog = open_dialog(author)
    expect(dialog).to_contain_text("This stores 1 graph with 2 nodes")
    expect(dialog).to_contain_text("works on this machine only")
    link = create_link(author, dialog)

    # A draft outlasts another selection, another tab and a reload, stays on its finding, and is posted once.
    reviewer.goto(link)
    expect(reviewer.locator(DRAWN)).to_have_attribute("data-selected", FUSED)
    form = reviewer.locator(".st-key-comments")
    form.get_by_placeholder("Your comment").fill("Is this the weak edge?")
    open_review_tab(reviewer)
    expect(reviewer.locator(".st-key-review_threads textarea")).to_have_value("Is this the weak edge?")
    reviewer.goto(f"{link}&node=op0&panel=review")
    expect(reviewer.locator(DRAWN)).to_have_attribute("data-selected", "op0")
    expect(form.locator("option:checked")).to_contain_text(f"On the self-loop finding at {FUSED}")
    form.get_by_placeholder("Your name").fill("Grace")
    form.get_by_role("button", name="Comment", exact=True).dblclick()
    threads = reviewer.locator(".st-key-review_threads")
    expect(threads).to_contain_text("1 open thread")
    expect(form.get_by_placeholder("Your comment")).to_have_value("")
    reviewer.get_by_test_id("share-banner").get_by_text("Is this the weak edge?").click()
    expect(shown_comments(reviewer)).to_have_text(["Is this the weak edge?"])
    reviewer.get_by_role("button", name="Mark as expected").click()

    # The author does nothing to see these.
    expect(shown_comments(author)).to_have_text(["Is this the weak edge?"])
    expect(author.locator(".fx-findings .chip")).to_have_text("expected")
    badges = "canvas => canvas.canvas.scene.boxes.flatMap(box => (box.badges ?? []).map(badge => badge.kind))"
    assert "comment" in author.locator(DRAWN).evaluate(badges)
    thread = author.locator(".st-key-comments")
    expect(thread.get_by_role("button", name="Edit")).to_have_count(0)
    thread.get_by_role("button", name="Reply").click()
    thread.get_by_placeholder("Your reply").fill("Yes, a fix is coming.")
    thread.get_by_role("button", name="Send").click()
    expect(shown_comments(reviewer)).to_have_text(["Is this the weak edge?", "Yes, a fix is coming."])
    expect(form.get_by_role("button", name="Delete")).to_have_count(1)
    form.get_by_role("button", name="Edit").click()
    form.get_by_placeholder("Your edit").fill("Is it the WeakDep?")
    form.get_by_role("button", name="Save").click()
    expect(shown_comments(reviewer).first).to_have_text("Is it the WeakDep?")
    form.get_by_role("button", name="Resolve").click()
    expect(threads).to_contain_text("Resolved by Grace")
    first, _ = csv.DictReader(downloaded(reviewer, threads.get_by_role("button", name="CSV")).decode().splitlines())
    assert (first["text"], first["nodes"]) == ("Is it the WeakDep?", FUSED) and "after fusion" in first["graph"]
    expect(thread).to_contain_text("Resolved by Grace")
    thread.get_by_role("button", name="Delete").first.click()
    thread.get_by_role("button", name="Delete for good").click()
    expect(thread).to_contain_text("This comment was deleted.")

    # A new tab has only the cookie, as after a restart of the browser.
    tab = author.context.new_page()
    author.close()
    tab.goto(server)
    tab.get_by_text("My shares").click()
    expect(tab.locator(".st-key-my_shares code")).to_have_text(link)
    tab.get_by_role("button", name="Revoke").click()
    expect(reviewer.get_by_role("alert")).to_contain_text("revoked")
    expect(reviewer.locator(DRAWN)).to_have_count(0)
    assert reviewer.url.startswith(link)
    tab.get_by_role("button", name="Read it").click()
    expect(shown_comments(tab)).to_have_text(["Yes, a fix is coming."])
    expect(tab.get_by_test_id("share-banner")).to_contain_text("revoked")
    reviewer.goto(tab.url)
    expect(reviewer.get_by_role("alert")).to_contain_text("you do not own it")

    dialog = open_dialog(tab)
    dialog.get_by_role("button", name="Delete", exact=True).click()
    dialog.get_by_role("button", name="Delete for good").click()
    expect(tab.get_by_test_id("share-banner")).to_have_count(0)
    for page in (tab, reviewer):
        page.context.close()


def test_a_revision_says_whether_its_finding_went_away(browser, server):
    faulty, fixed = SAMPLES["wrong_device"], SAMPLES["wrong_device_fixed"]
    author, reviewer = new_page(browser), new_page(browser)
    author.goto(f"{server}/?sample=wrong_device")
    link = create_link(author)
    reviewer.goto(link)
    banner = reviewer.get_by_test_id("share-banner")
    expect(banner).to_contain_text("Revision 1 of 1")

    # The same file again, without its declarations, and compared with another file.
    upload(author, server, faulty.path)
    author.locator(".st-key-panel_tabs").get_by_text("Diff").click()
    author.get_by_role("button", name="Compare with a file").click()
    author.get_by_test_id("stPopoverBody").locator('input[type="file"]').set_input_files(HEALTHY)
    expect(author.locator(".st-key-diff_changes")).to_be_attached()
    author.keyboard.press("Escape")
    dialog = open_dialog(author)
    dialog.locator(".st-key-share_as").get_by_role("combobox").click()
    author.get_by_role("option", name="A revision of").click()
    dialog.get_by_role("button", name="Add revision").click()
    expect(author.get_by_test_id("share-banner")).to_contain_text("Since revision 1: 1 finding still there. Peak")
    close_dialog(author)

    reviewer.reload()
    expect(banner).to_contain_text("Revision 1 of 2")
    expect(banner.get_by_role("button", name="Open revision 2")).to_be_visible()
    reviewer.goto(f"{link}&panel=diff")
    expect(reviewer.locator(".st-key-diff_changes")).to_contain_text("a scheduler graph")

    add_revision(author, fixed.path, fixed.settings.declare)
    banner.get_by_role("button", name="Open revision 3").click()
    expect(banner).to_contain_text("Since revision 2: 1 finding went away only with the new settings. Peak")
    changes = reviewer.locator(".st-key-panel_review")
    expect(changes).to_contain_text("device-mismatch")
    expect(changes.get_by_role("button", name="Add revision")).to_have_count(0)
    for page in (author, reviewer):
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
        expect(dialog).to_contain_text("is now without them")
        dialog.get_by_text("Forbid copies").click()
        link = create_link(author, dialog)
        assert b"secret" not in (tmp_path / "shares.db").read_bytes()

        # The choice holds for every other way out.
        report = downloaded(author, author.get_by_role("button", name="Report", exact=True))
        packed = gzip.decompress(base64.b64decode(re.search(rb"H4sI[\w+/=]+", report)[0]))
        assert b"n2" in packed and b"secret" not in packed + report and b"host names are left out" in report
        author.locator(".st-key-panel_tabs").get_by_text("Memory").click()
        table = downloaded(author, author.get_by_role("button", name="CSV of these"))
        assert b"n2" in table and b"secret" not in table
        dialog = open_dialog(author)
        dialog.get_by_role("button", name="Share this view separately").click()
        expect(dialog.get_by_role("checkbox", name="Leave out source lines")).to_be_checked()
        dialog.get_by_text("Leave out source lines").click()
        expect(author.get_by_test_id("node-details")).to_contain_text(SOURCE.code)
        author.context.close()

        reviewer.goto(link)
        expect(reviewer.get_by_test_id("node-details")).to_contain_text("4 KiB")
        expect(reviewer.get_by_role("button", name="Report", exact=True).first).to_be_disabled()
        dialog = open_dialog(reviewer)
        expect(dialog).to_contain_text("does not allow downloads or copies")
        expect(dialog.get_by_role("button", name=re.compile("Revoke|separately|Download"))).to_have_count(0)
        assert "secret" not in reviewer.content()
        reviewer.goto("about:blank")
    with dashboard(port=port, env=environment):
        reviewer.goto(link)
        expect(reviewer.locator(DRAWN)).to_have_attribute("data-selected", "n2")
        expect(reviewer.get_by_test_id("node-details")).to_contain_text("4 KiB")
        expect(reviewer.locator(".st-key-panel_nodes")).to_be_visible()
        assert "secret" not in reviewer.content()
    reviewer.context.close()
