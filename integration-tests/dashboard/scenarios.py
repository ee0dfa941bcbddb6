"""Uses the dashboard as people do: `TOKEN=… READ_TOKEN=… scenarios.py URL AILING_JOB`."""

import http.server
import os
import re
import sys
import threading

from browser import chromium, visit
from playwright.sync_api import Browser, Locator, Page, expect

URL, AILING_JOB = sys.argv[1:]
TOKEN, READ_TOKEN = os.environ["TOKEN"], os.environ["READ_TOKEN"]
MARKUP = "<img src=x onerror=alert(1)>"
TOTALS = f"""
SET 'pipeline.name' = '{MARKUP}';
SET 'execution.checkpointing.interval' = '500 ms';
CREATE TABLE orders (shop INT) WITH ('connector' = 'datagen', 'rows-per-second' = '20',
  'fields.shop.min' = '1', 'fields.shop.max' = '3');
SELECT shop, '{MARKUP}' AS note, 9007199254740993 AS big, COUNT(*) AS total FROM orders GROUP BY shop;
"""


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def rows(page: Page, table: str) -> Locator:
    return page.get_by_role("table", name=table).locator("tbody tr")


def run_script(page: Page, script: str) -> None:
    page.get_by_role("textbox", name="SQL script").focus()
    page.keyboard.press("Control+a")
    page.keyboard.press("Backspace")
    page.keyboard.insert_text(script)
    page.keyboard.press("Control+Enter")


def logging_in(browser: Browser) -> None:
    with visit(browser, URL) as page:
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not this cluster's token")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.get_by_text("No job is running")).to_be_visible()
        page.get_by_role("link", name="Cluster").press("Enter")
        expect(rows(page, "Task managers")).to_have_count(2)
        with page.expect_event("load"):
            button(page, "Log out").click()
        expect(page.get_by_label("Token")).to_be_visible()


def templates_and_previews(browser: Browser) -> None:
    with visit(browser, f"{URL}/#token={TOKEN}") as page:
        page.get_by_role("link", name="Run SQL").click()
        assert TOKEN not in page.url
        expect(page.get_by_role("textbox", name="SQL script")).to_contain_text("TUMBLE")
        button(page, "Preview").click()
        button(page, "clicks").click()
        expect(rows(page, "Results")).to_have_count(20)
        for template in page.locator("#templates button").all_text_contents():
            button(page, "Templates").click()
            button(page, template).click()
            with page.expect_response("**/sql") as submitted:
                button(page, "Run").click()
            assert submitted.value.ok, (template, submitted.value.text())
            expect(page.get_by_role("columnheader", name="events")).to_be_visible()
        expect(rows(page, "Results")).to_have_count(5)
        page.reload()
        page.get_by_role("link", name="Jobs").click()
        expect(page.get_by_text("No job is running")).to_be_visible()
        page.get_by_role("link", name="Run SQL").click()
        run_script(page, "SELECT nothing FROM nowhere")
        expect(page.get_by_role("alert")).to_contain_text("nowhere")
        run_script(page, "EXPLAIN SELECT 1 AS one")
        expect(rows(page, "Results").first).to_contain_text("one")


def running_rescaling_and_cancelling(browser: Browser) -> None:
    with visit(browser, f"{URL}/#token={TOKEN}") as page:
        page.get_by_role("link", name="Run SQL").click()
        with page.expect_response(re.compile("/lease")) as leased:
            run_script(page, TOTALS)
        assert leased.value.ok
        expect(rows(page, "Results")).to_have_count(3)
        cells = rows(page, "Results").first.locator("td")
        expect(cells).to_have_text(["1", MARKUP, "9007199254740993", re.compile(r"^\d+$")])
        expect(cells.last).not_to_have_text(cells.last.inner_text())

        page.get_by_role("link", name="Open the job").click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
        expect(rows(page, "Subtasks")).to_have_count(1)
        button(page, "Rescale").press("Enter")
        page.get_by_label("Parallelism").fill("3")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_be_hidden()
        expect(rows(page, "Subtasks")).to_have_count(3)
        page.get_by_role("link", name="Checkpoints").click()
        expect(rows(page, "Checkpoints").first).to_be_visible()
        page.get_by_role("link", name="Logs").click()
        expect(page.locator(".log")).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)

        button(page, "Cancel").click()
        button(page, "Cancel job").click()
        expect(page.get_by_role("heading", level=1)).to_contain_text("Canceled")


def submitting_and_stopping(browser: Browser) -> None:
    with visit(browser, f"{URL}/#token={TOKEN}") as page:
        button(page, "Submit a job").click()
        page.get_by_label("Executable").set_input_files(AILING_JOB)
        page.get_by_label("Arguments").fill("late-rows")
        button(page, "Submit").click()
        page.get_by_role("link", name="Late and bad rows").click()
        expect(rows(page, "Late rows").first).to_contain_text("per-second")

        only_reading(browser)
        from_another_site(page)
        for action, verb in [("Savepoint", "Take savepoint"), ("Stop", "Stop job")]:
            button(page, action).click()
            button(page, verb).click()
            expect(page.get_by_role("status")).to_contain_text("The savepoint is in")
            page.keyboard.press("Escape")
        expect(page.get_by_role("heading", level=1)).to_contain_text("Stopped")


def only_reading(browser: Browser) -> None:
    with visit(browser, f"{URL}/#token={READ_TOKEN}") as page:
        page.get_by_role("link", name="late-rows").click()
        expect(page.get_by_role("list", name="Diagnosis")).to_contain_text("too late")
        expect(button(page, "Cancel")).to_have_count(0)


def from_another_site(dashboard: Page) -> None:
    """A page from another port, in the profile that is logged in, can neither act nor frame."""

    class Site(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<iframe src="{URL}/"></iframe>'.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        with dashboard.context.new_page() as page:
            page.goto(f"http://127.0.0.1:{site.server_port}/")
            assert not page.frames[1].url.startswith(URL)
            stop = f"{URL}/jobs/late-rows/stop"
            with page.expect_response(stop) as answer:
                page.evaluate("url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'})"
                              ".catch(() => {})", stop)
            assert answer.value.status == 401
        site.shutdown()


if __name__ == "__main__":
    with chromium() as headless:
        logging_in(headless)
        templates_and_previews(headless)
        running_rescaling_and_cancelling(headless)
        submitting_and_stopping(headless)
