"""The console as a whole, in headless Chromium: who uses it, and what it says of the sidecars."""

import re
import signal

from playwright.sync_api import expect

from harness.admin import Admin
from harness.console import (
    MARKUP,
    assert_fits,
    click,
    confirm,
    discard,
    event,
    follow,
    line_of,
    question,
    sign_in,
)
from harness.events import bad, good, with_dropped_column
from rig.headgate import BINARY
from rig.process import Process


def test_a_paused_sidecar_is_not_shown_as_flowing(kafka, new_gate, topic, raw, page):
    gate = new_gate(kafka)
    raw(gate, topic).produce([good(1)])
    page.goto(gate.admin_url)
    line = line_of(page, topic)
    expect(line.locator(".flow")).to_have_text("flowing")
    with gate.process.paused():
        expect(page.locator("#trouble")).to_contain_text("The sidecar does not answer.")
        expect(line.locator(".flow")).to_have_text("does not answer")
        expect(page.get_by_role("heading", level=1)).to_have_text("Topics")
        expect(page.locator("main")).not_to_contain_text(re.compile(r"\d/s|ready"))
    raw(gate, topic).produce([good(2)])
    expect(line.locator(".flow")).to_have_text("flowing")
    expect(page.locator("#trouble")).to_be_hidden()


def test_every_sidecar_is_listed_with_its_health_and_counted(kafka, new_gate, topic, raw, page):
    first = new_gate(kafka)
    shared = {"state_topic": first.state_topic, "dead_letter_topic": first.dead_letter_topic}
    second = new_gate(kafka, **shared)
    raw(first, topic).produce([good(1), good(2)])
    raw(second, topic).produce([good(3), good(4), good(5), bad(6)])
    page.goto(first.admin_url)
    page.get_by_role("link", name="2 of 2 sidecars ready").click()
    version, other = Admin(first).get("status")["version"], f":{second.port}"
    cells = page.locator("tr", has_text=other).locator("td")
    expect(cells).to_contain_text([other, "ready", version, "3", "1", "0"])
    expect(page.locator(".total td")).to_contain_text(["All sidecars", "5", "1", "0"])
    assert_fits(page)

    with second.process.paused():
        expect(cells.locator(".flow")).to_have_text("does not answer")
        follow(page, "Topics")
        expect(page.get_by_text(re.compile(f"No answer from .*{other}"))).to_be_visible()
    expect(page.get_by_role("link", name="2 of 2 sidecars ready")).to_be_visible()


def test_the_next_person_does_not_act_under_the_last_ones_name(
    kafka, new_gate, topic, raw, page, tmp_path
):
    shared, named = "a-token-that-the-team-shares", "the-token-of-grace-alone"
    tokens = tmp_path / "tokens"
    tokens.write_text(shared)
    gate = new_gate(kafka, admin_token_file=tokens)
    raw(gate, topic).produce([bad(1), bad(2)])
    page.goto(f"{gate.admin_url}/#/dead-letters?key=key-1")
    sign_in(page, shared)
    page.get_by_label("Your name").fill("Ada")
    click(page, "Sign out")
    sign_in(page, shared)
    expect(page.get_by_label("Your name")).to_have_value("")
    click(page, "Discard all 1…")
    discard(page, "Discard 1 event", "by nobody")
    expect(page.get_by_role("status")).to_have_text("Discarded 1 event.")

    tokens.write_text(f"grace {named}\n")
    gate.crash_and_restart()
    sign_in(page, named)
    expect(page.locator(".identity")).to_contain_text("graceverified")
    expect(page.get_by_label("Your name")).to_be_hidden()
    follow(page, "Dead letters")
    click(page, "Discard all 1…")
    discard(page, "Discard 1 event", "by grace")
    expect(page.get_by_role("status")).to_have_text("Discarded 1 event.")
    follow(page, "Audit")
    who = ["grace (127.0.0.1) verified", "admin (127.0.0.1) unverified"]
    expect(page.locator("td[data-heading=Who]")).to_have_text(who)


def test_the_read_only_token_signs_in_and_sees_no_rows(kafka, new_gate, topic, raw, page):
    gate, token = new_gate(kafka, start=False), "the-read-only-token"
    gate.launch({"HEADGATE_ADMIN_READ_TOKEN": token})
    gate.wait_until_ready()
    raw(gate, topic).produce([bad(7)])
    page.goto(f"{gate.admin_url}/#/topics/{topic}")
    sign_in(page, "not-the-right-token")
    expect(page.get_by_role("alert")).to_have_text("That token was refused.")
    sign_in(page, token)
    expect(page.get_by_text("sees no row data")).to_be_visible()
    expect(page.get_by_role("button", name="Replay")).to_be_disabled()
    assert not re.search("text 7|key-7", page.content())
    page.locator("a.key").click()
    expect(page.get_by_role("button", name="Correct")).to_be_disabled()
    assert not re.search("text 7|key-7", page.content())


def test_names_and_rows_stay_text_and_numbers_keep_their_digits(kafka, new_gate, topic, raw, page):
    gate = new_gate(kafka)
    row = {"id": 2**63 - 1, "__proto__": MARKUP}
    raw(gate, topic).produce([event(1, row | {MARKUP: 1}), event(2, row)])
    page.goto(f"{gate.admin_url}/#/topics/{topic}")
    expect(page.locator("tr.refused del")).to_have_text(MARKUP)
    follow(page, "key-2")
    cells = ["id", str(2**63 - 1), "__proto__", MARKUP, MARKUP, "missing"]
    expect(page.locator(".event td")).to_have_text(cells)
    assert page.locator("main img").count() == 0

    page.get_by_label("Your name").fill(f"Zoë {MARKUP}")
    click(page, "Discard…")
    discard(page, "Discard 1 event", MARKUP)
    expect(page.get_by_role("status")).to_have_text("Discarded 1 event.")
    follow(page, "Audit")
    cells = page.locator("tbody tr").first.locator("td")
    expect(cells).to_contain_text(["Dead letters discarded", topic, MARKUP, f"Zoë {MARKUP}"])
    assert page.locator("main img").count() == 0


def test_a_change_is_decided_by_keyboard_while_the_page_refreshes(
    kafka, new_gate, topic, raw, page
):
    gate = new_gate(kafka)
    producer = raw(gate, topic)
    producer.produce([good(1), with_dropped_column(2)])
    page.goto(gate.admin_url)

    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(20):
            page.keyboard.press("Tab")
            if target.evaluate("it => it === document.activeElement"):
                return
        raise AssertionError(f"the keyboard does not reach {target}")

    tab_to(line_of(page, topic))
    page.keyboard.press("Enter")
    approve = page.get_by_role("button", name="Approve and replay…")
    tab_to(approve)
    producer.produce([with_dropped_column(3)])
    expect(page.get_by_role("link", name="2 held events")).to_be_visible()
    page.keyboard.press("Enter")
    expect(question(page).get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Escape")
    expect(approve).to_be_focused()
    page.keyboard.press("Enter")
    tab_to(question(page).get_by_role("button", name="Approve 1 change"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Replayed 2 events.")


def test_the_demo_keeps_running_with_a_change_to_approve(tmp_path, page):
    demo = Process([BINARY, "demo", "--console"], tmp_path / "demo.log")
    try:
        url = demo.wait_for("the address", lambda: re.search(r"http://\S+/", demo.log.read_text()))
        page.goto(url[0])
        line = line_of(page, "shop.public.customers")
        expect(line).to_contain_text("field-removed")
        assert_fits(page)
        line.click()
        click(page, "Approve and replay…")
        confirm(page, "Approve 1 change")
        expect(page.get_by_role("status")).to_have_text(re.compile(r"Replayed [1-9]\d* event"))
        expect(page.locator(".flow")).to_have_text("flowing")
        assert demo.stop(signal.SIGINT) == 0
    finally:
        demo.kill()
