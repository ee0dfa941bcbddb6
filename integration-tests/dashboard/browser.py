"""Headless Chromium that can reach loopback and nothing else."""

import contextlib
import os
import shutil
from collections.abc import Iterator

from playwright.sync_api import Browser, Page, expect, sync_playwright

PATIENCE_MS = 90_000
FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    executable = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not executable:
        raise SystemExit("Install chromium, or set CHROMIUM to the path of a Chrome")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=FLAGS)


@contextlib.contextmanager
def visit(browser: Browser, url: str) -> Iterator[Page]:
    """A new profile at `url`. Exceptions, blocked content and requests to other hosts fail the test."""
    faults: list[str] = []
    origin = "/".join(url.split("/")[:3])
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda it: faults.append(it.text) if "Security Policy" in it.text else None)
        page.on("request", lambda it: None if it.url.startswith(origin) else faults.append(it.url))
        page.goto(url)
        try:
            yield page
        finally:
            assert not faults, faults
