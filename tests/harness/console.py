"""The console as a person works it, and events for it to show."""

import json
from collections.abc import Mapping

from playwright.sync_api import Locator, Page, expect

from harness.events import record
from harness.records import Record

MARKUP = "<img src=x onerror=alert(1)>"
PHONE_WIDTH = 390


def click(within: Page | Locator, label: str) -> None:
    within.get_by_role("button", name=label, exact=True).click()


def follow(within: Page | Locator, label: str) -> None:
    within.get_by_role("link", name=label, exact=True).click()


def question(page: Page) -> Locator:
    return page.get_by_role("dialog")


def confirm(page: Page, label: str) -> None:
    click(question(page), label)
    expect(question(page)).to_be_hidden()


def discard(page: Page, label: str, why: str) -> None:
    question(page).get_by_label("Reason").fill(why)
    confirm(page, label)


def line_of(page: Page, topic: str) -> Locator:
    return page.locator("a.line", has_text=topic)


def sign_in(page: Page, token: str) -> None:
    page.get_by_label("Admin token").fill(token)
    click(page, "Sign in")


def assert_fits(page: Page) -> None:
    """Neither the page nor a table needs scrolling sideways, on this screen or on a phone's."""
    overflowing = """[document.documentElement, ...document.querySelectorAll(".frame, dialog")]
        .filter(it => it.scrollWidth > it.clientWidth).map(it => it.textContent.slice(0, 80))"""
    usual = page.viewport_size
    assert usual is not None
    for width in (PHONE_WIDTH, usual["width"]):
        page.set_viewport_size({"width": width, "height": usual["height"]})
        assert page.evaluate(overflowing) == [], f"at {width} px"


def typed(row: Mapping[str, object], **types: Mapping[str, object]) -> bytes:
    """Connect JSON. A column has the type of its value, unless `types` gives it another."""
    kinds = {str: "string", int: "int64"}
    fields = [
        {"field": name, "optional": True, **(types.get(name) or {"type": kinds[type(value)]})}
        for name, value in row.items()
    ]
    return json.dumps({"schema": {"type": "struct", "fields": fields}, "payload": row}).encode()


def event(number: int, row: Mapping[str, object], **types: Mapping[str, object]) -> Record:
    return record(number, typed(row, **types))
