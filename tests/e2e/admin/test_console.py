"""The console, in headless Chromium."""

import json
import re
import signal

import pytest
from playwright.sync_api import expect

from harness.admin import Admin
from harness.browser import open_page
from harness.consumers import folds, rows
from harness.events import bad, good, record, with_dropped_column
from harness.operator import unranked
from harness.relay import Spoil
from harness.releases import state_records
from harness.tables import ITEMS
from rig.headgate import BINARY
from rig.process import Process

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    with open_page() as page:
        yield page


def line_of(page, topic):
    return page.locator("a.line", has_text=topic)


def click(page, label):
    page.get_by_role("button", name=label, exact=True).click()


def is_approved(kafka, gate):
    return state_records(kafka, gate, "after-backlog")


def test_two_clicks_lead_from_a_dropped_column_to_a_correct_table(
    kafka, relay, new_gate, new_migration, page
):
    gate, migration = new_gate(relay), new_migration("console", [ITEMS])
    topic = migration.topic(ITEMS)
    migration.create_tables()
    migration.capture(gate)
    migration.write(300)
    page.goto(gate.admin_url)
    expect(page.get_by_role("heading", name="Nothing is held")).to_be_visible()

    held = migration.drop_columns()
    line = line_of(page, topic)
    expect(line).to_contain_text(f"{held:,} dead letters")
    expect(line.locator(".flow")).to_have_text("held")
    line.click()
    expect(page.locator("tr.refused")).to_have_text(re.compile("doomed.*field-removed"))
    expect(page.locator(".events th")).to_have_text(["", "id", "n", "doc"])

    with migration.writing():
        # The sidecar is killed before the release's first commit.
        with relay.fault(topic, Spoil.HOLD_ACK, once=lambda: is_approved(kafka, gate)) as fault:
            click(page, "Approve and replay")
            expect(page.get_by_role("progressbar")).to_be_visible()
            fault.wait_until_hit()
            gate.process.kill()
            expect(page.locator("#trouble")).to_have_text("The sidecar does not answer.")
        gate.start()
        expect(page.get_by_text("The sidecar restarted")).to_be_visible()
        page.reload()
        expect(page.get_by_text("The release has not finished")).to_be_visible()
        expect(line.locator(".flow")).to_have_text("held")
        expect(page.locator(".panel").get_by_role("button")).to_have_text(["Finish the release"])
        click(page, "Finish the release")
        expect(page.get_by_role("status")).to_contain_text("Replayed")
        expect(line.locator(".flow")).to_have_text("flowing")
    migration.wait_for_connectors()
    table = {id_: (n, doc) for id_, n, doc in rows(migration.shop.sql, ITEMS)}
    assert folds(kafka.stored(topic)) == (table, table)


def test_an_adapting_table_shows_its_counts_and_is_approved_with_no_replay(
    kafka, new_gate, topic, raw, page
):
    gate = new_gate(kafka, {"mode": "adapt"})
    raw(gate, topic).produce([good(1), with_dropped_column(2), with_dropped_column(3)])
    page.goto(gate.admin_url)
    line = line_of(page, topic)
    expect(line.locator(".flow")).to_have_text("adapting")
    expect(line).to_contain_text("2 adapted, 0 refused")
    expect(page.get_by_role("heading", name="Nothing is held")).to_be_visible()
    tones = """names => names.map(name => {
        const probe = document.body.appendChild(document.createElement("i"));
        probe.className = name;
        return getComputedStyle(probe).getPropertyValue("--tone");
    })"""
    warn, held, adapting = page.evaluate(tones, ["warn", "held", "adapting"])
    assert warn == held != adapting
    line.click()
    expect(page.get_by_text("Its events are rewritten to the baseline")).to_be_visible()
    click(page, "Approve")
    expect(line.locator(".flow")).to_have_text("flowing")
    assert len(kafka.stored(topic)) == 3


def test_discarding_a_broken_event_lets_its_queue_go_on(kafka, new_gate, topic, raw, page):
    gate = new_gate(kafka, {"order": "strict"})
    raw(gate, topic).produce([good(1), bad(2), good(3), good(4)])
    page.goto(f"{gate.admin_url}/#/topics/{topic}")
    expect(line_of(page, topic)).to_contain_text("3 dead letters")
    expect(page.get_by_text("only wait behind an earlier dead letter")).to_be_visible()
    tags = ["record", "record", "queued", "record", "queued"]
    expect(page.locator(".events .tag")).to_have_text(tags)

    page.once("dialog", lambda dialog: dialog.accept("broken at the source"))
    click(page, "Discard…")
    summary = "Discarded 1 event, and replayed 2 queued events."
    expect(page.get_by_role("status")).to_have_text(summary)
    expect(page.get_by_text("only wait behind an earlier dead letter")).to_be_hidden()
    assert unranked(kafka.records(topic)) == [good(1), good(3), good(4)]


def event(**row):
    kinds = {str: "string", int: "int64"}
    fields = [{"field": it, "type": kinds[type(row[it])], "optional": True} for it in row]
    schema = {"type": "struct", "fields": fields}
    return record(1, json.dumps({"schema": schema, "payload": row}).encode())


def test_names_and_rows_stay_text_and_numbers_keep_their_digits(kafka, new_gate, topic, raw, page):
    gate = new_gate(kafka)
    row = {"id": 2**63 - 1, "__proto__": MARKUP}
    raw(gate, topic).produce([event(**row, **{MARKUP: 1}), event(**row)])
    page.goto(f"{gate.admin_url}/#/topics/{topic}")
    expect(page.locator("tr.refused del")).to_have_text(MARKUP)
    expect(page.locator(".events td")).to_have_text(["record", str(2**63 - 1), MARKUP])

    page.get_by_label("Your name").fill(f"Zoë {MARKUP}")
    click(page, "Reject")
    page.once("dialog", lambda dialog: dialog.accept(MARKUP))
    click(page, "Discard…")
    expect(page.get_by_role("status")).to_have_text("Discarded 1 event.")
    page.get_by_role("link", name="Audit trail").click()
    cells = page.locator("tbody tr").first.locator("td")
    expect(cells).to_contain_text(["dead letters discarded", topic, MARKUP, f"Zoë {MARKUP}"])
    assert page.locator("main img").count() == 0


def test_a_policy_is_edited_with_its_mistakes_in_place(kafka, new_gate, topic, raw, page):
    gate = new_gate(kafka)
    admin, text = Admin(gate), page.get_by_label("Policy text")
    raw(gate, topic).produce([good(1), bad(2)])
    page.goto(f"{gate.admin_url}/#/policies")
    page.get_by_label("Policy name").fill("shop")
    text.fill(f'topics = ["{topic}"]\nmode = "obsreve"')
    click(page, "Save")
    expect(page.locator(".mistaken")).to_have_text('mode = "obsreve"')
    expect(page.get_by_text("did you mean observe?")).to_be_visible()
    assert admin.get("policies")["policies"] == []

    first = f'topics = ["{topic}"]\nallow = ["payload-mismatch"]'
    text.fill(first)
    click(page, "Dry run")
    expect(page.get_by_text("1 of 1 waiting dead letter would pass")).to_be_visible()
    click(page, "Save")
    expect(page.get_by_role("status")).to_have_text("Saved, and in force.")

    admin.put_policy("shop", 200, "*", topics=["elsewhere"])
    click(page, "Save")
    expect(page.get_by_text("changed or deleted since it was read")).to_be_visible()
    page.reload()
    click(page, "Roll back")
    expect(text).to_have_value(first)
    assert admin.get(f"topics/{topic}/policy")["policy"] == "shop"


def test_the_read_only_token_signs_in_and_sees_no_rows(kafka, new_gate, topic, raw, page):
    gate, token = new_gate(kafka, start=False), "the-read-only-token"
    gate.launch({"HEADGATE_ADMIN_READ_TOKEN": token})
    gate.wait_until_ready()
    raw(gate, topic).produce([bad(7)])
    page.goto(f"{gate.admin_url}/#/topics/{topic}")
    page.get_by_label("Admin token").fill("not-the-right-token")
    click(page, "Sign in")
    expect(page.locator("#trouble")).to_have_text("That token was refused.")
    page.get_by_label("Admin token").fill(token)
    click(page, "Sign in")
    expect(page.get_by_text("sees no row data")).to_be_visible()
    expect(page.get_by_role("button", name="Replay")).to_be_disabled()
    assert "text 7" not in page.content()


def test_the_demo_keeps_running_with_a_change_to_approve(tmp_path, page):
    demo = Process([BINARY, "demo", "--console"], tmp_path / "demo.log")
    try:
        url = demo.wait_for("the address", lambda: re.search(r"http://\S+/", demo.log.read_text()))
        page.goto(url[0])
        line = line_of(page, "shop.public.customers")
        expect(line).to_contain_text("field-removed")
        line.click()
        click(page, "Approve and replay")
        expect(page.get_by_role("status")).to_have_text(re.compile(r"Replayed [1-9]\d* event"))
        expect(line.locator(".flow")).to_have_text("flowing")
        assert demo.stop(signal.SIGINT) == 0
    finally:
        demo.kill()
