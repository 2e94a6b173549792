"""Headless Chromium: the one that `CHROMIUM` names, or else the one on the PATH."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import ConsoleMessage, Page, expect, sync_playwright

from rig.process import PATIENCE_S


@contextmanager
def open_page() -> Iterator[Page]:
    """A page that must end with no script error and no breach of its Content Security Policy."""
    names = (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, filter(None, names))), None)
    if program is None:
        raise RuntimeError("the browser tests need Chromium on the PATH, or named by CHROMIUM")
    faults: list[str] = []

    def on_message(message: ConsoleMessage) -> None:
        # Chromium also logs each refusal by the API, which the console is meant to meet.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page(viewport={"width": 1280, "height": 720}, locale="en-GB")
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("console", on_message)
        page.on("pageerror", lambda error: faults.append(str(error)))
        yield page
        browser.close()
    assert not faults
