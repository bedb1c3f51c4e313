from playwright.sync_api import expect

from tests.browser.canvas import open_tab
from tests.browser.driver import new_page
from tests.browser.review_steps import create_link, upload
from tests.planners.streams.texts import text_of
from tests.viewer.sharing.team import team_server

SCATTER = """
class update(torch.nn.Module):
    def forward(self, rows: "f32[8, 4][4, 1]cuda:0", table: "f32[64, 4][4, 1]cpu"):
        scatter = torch.ops.table.scatter.default(rows, table);  rows = scatter = None
        total: "f32[][]cpu" = torch.ops.aten.sum.default(table);  table = None
        return total
"""


def test_a_declared_write_shows_in_the_lanes_and_travels_with_the_link(browser, tmp_path):
    (tmp_path / "graph.txt").write_text(SCATTER)
    with team_server(tmp_path / "shares.db") as server:
        author, reviewer = new_page(browser), new_page(browser)
        upload(author, server.url, tmp_path / "graph.txt")
        open_tab(author, "Streams").get_by_role("button", name="scatter").click()
        expect(author.get_by_test_id("node-details")).to_contain_text("table.scatter")
        expect(author.locator(".fx-lanes .missing")).to_have_count(0)

        form = open_tab(author, "Declare")
        form.get_by_test_id("stMultiSelect").get_by_role("combobox").click()
        author.get_by_role("option", name="1: table").click()
        author.keyboard.press("Escape")
        form.get_by_role("button", name="Apply the op").click()
        author.locator(".fx-findings").get_by_text("host-read-before-sync").click()
        lanes = open_tab(author, "Streams")
        expect(lanes.locator(".faulty")).to_have_text(["● total", "● scatter"])

        reviewer.goto(create_link(author))
        expect(reviewer.locator(".fx-lanes tr", has_text="host")).to_contain_text("sync with stream 0")
        expect(open_tab(reviewer, "Declare").locator("textarea")).to_contain_text('[ops."table.scatter"]')

        # Busy streams between two accesses must not push either off the screen.
        busy = [f"wait_{event} = streams.wait_event({event}, 2)" for event in range(10, 40)]
        (tmp_path / "race.txt").write_text(text_of(1, "early:gpu = gpu.sin()", *busy, 0, "late:gpu = early.cos()"))
        upload(reviewer, server.url, tmp_path / "race.txt")
        expect(reviewer.locator(".fx-lanes .step")).to_have_text(["missing herewait for stream 1", "● late", "● early"])
        author.context.close()
        reviewer.context.close()
