"""What a user does on the page to share and to comment."""

from playwright.sync_api import expect

from tests.browser.driver import DRAWN


def upload(page, url, path):
    page.goto(url)
    page.locator('.st-key-upload_files input[type="file"]').set_input_files(path)
    page.wait_for_selector(DRAWN)


def open_dialog(page):
    page.get_by_role("button", name="Share", exact=True).click()
    return page.get_by_role("dialog")


def create_link(page, dialog=None):
    dialog = dialog or open_dialog(page)
    dialog.get_by_role("button", name="Create link").click()
    link = page.locator(".st-key-share_link code").inner_text().strip()
    close_dialog(page)
    return link


def close_dialog(page):
    page.get_by_role("dialog").get_by_role("button", name="Close").click()
    expect(page.get_by_role("dialog")).to_have_count(0)


def write_comment(page, text, name=None):
    form = page.locator(".st-key-comments")
    form.get_by_placeholder("Your comment").fill(text)
    if name:
        form.get_by_placeholder("Your name").fill(name)
    form.get_by_role("button", name="Comment", exact=True).click()


def comment(page, text, name=None):
    write_comment(page, text, name)
    expect(shown_comments(page).filter(has_text=text)).to_have_count(1)
    expect(page.locator(".st-key-comments").get_by_placeholder("Your comment")).to_have_value("")


def shown_comments(page):
    return page.locator(".st-key-comments").get_by_test_id("comment")


def downloaded(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path().read_bytes()


def add_revision(page, path, declarations):
    panel = open_review_tab(page)
    panel.locator('input[type="file"]').set_input_files(path)
    expect(panel.get_by_text(path.name[-9:])).to_be_visible()
    panel.get_by_text("Other shapes and declarations").click()
    panel.get_by_label("Declarations").fill(declarations)
    panel.get_by_role("button", name="Add revision").click()


def open_review_tab(page):
    page.locator(".st-key-panel_tabs").get_by_text("Review").click()
    return page.locator(".st-key-panel_review")
