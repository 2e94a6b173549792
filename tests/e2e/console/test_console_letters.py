"""Finding, reading and resolving dead letters in the console, and what it says afterwards."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from harness.admin import Admin
from harness.console import assert_fits, click, confirm, discard, event, follow, question, typed
from harness.events import KIB, bad, good, record, with_dropped_column
from harness.operator import Operator, unranked
from harness.topics import unique

INTEGER = {"type": "int32"}


def test_one_key_is_found_among_thousands_and_every_view_has_a_link(kafka, new_gate, raw, page):
    gate = new_gate(kafka)
    orders, stock = (kafka.create_topic(unique(f"test-{it}")) for it in ("orders", "stock"))
    raw(gate, orders).produce([bad(it) for it in range(2000)])
    raw(gate, stock).produce([good(0), with_dropped_column(1234)])
    page.goto(f"{gate.admin_url}/#/dead-letters")
    heading, keys = page.get_by_role("heading", level=1), page.locator("a.key")
    expect(heading).to_have_text("2,001 waiting dead letters")
    assert_fits(page)

    page.get_by_label("Topic").fill(orders)
    click(page, "Search")
    expect(heading).to_have_text("2,000 waiting dead letters")
    for label, first in [("Next", 50), ("Next", 100), ("Previous", 50)]:
        follow(page, label)
        expect(page.get_by_text(f"{first + 1} to {first + 50} of 2,000")).to_be_visible()
    page.reload()
    expect(keys).to_have_text([f"key-{it}" for it in range(50, 100)])

    click(page, "Clear")
    expect(heading).to_have_text("2,001 waiting dead letters")
    page.get_by_label("Key").fill("key-1234")
    page.keyboard.press("Enter")
    expect(keys).to_have_text(["key-1234"] * 2)
    page.get_by_label("Rule").fill("field-removed")
    click(page, "Search")
    expect(page.locator("td[data-heading=Topic]")).to_have_text([stock])
    shared = page.url
    page.get_by_label("From").fill(f"{datetime.now(UTC) + timedelta(days=2):%Y-%m-%dT%H:%M}")
    click(page, "Search")
    expect(page.get_by_text("No dead letter matches.")).to_be_visible()

    page.goto("about:blank")
    page.goto(shared)
    expect(page.get_by_label("Key")).to_have_value("key-1234")
    keys.click()
    expect(page.locator(".event td")).to_have_text(["id", "1234", "note", "missing"])


def test_a_discard_leaves_what_arrives_while_its_reason_is_typed(gate, topic, raw, page):
    producer = raw(gate, topic)
    producer.produce([good(1), record(2, b'{"schema": {"type": "struct"')])
    page.goto(f"{gate.admin_url}/#/topics/{topic}")
    click(page, "Discard…")
    expect(question(page).locator("td")).to_have_text([topic, "malformed", "1"])
    page.keyboard.type("cut short")
    producer.produce([with_dropped_column(it) for it in range(3, 203)])
    expect(page.get_by_text("200 held events")).to_be_attached()
    confirm(page, "Discard 1 event")

    follow(page, "Jobs")
    expect(page.locator("tr", has_text=topic)).to_contain_text("Discarded 1 event.")
    assert Operator(gate).waiting("--topic", topic) == 200


def test_the_faulty_value_is_marked_wherever_it_is(gate, topic, raw, page):
    row = {f"c{it}": it for it in range(1, 61)} | {"id": 1, "note": "short"}
    tags = {"type": "array", "items": INTEGER}
    key = typed({"id": 1})

    def letter(key=key, **changed):
        return replace(event(1, row | {"tags": [1]} | changed, c54=INTEGER, tags=tags), key=key)

    long = "la" * (303 * KIB // 2)
    faulty = [
        letter(key=typed({"id": "seven"}, id={"type": "int64"})),
        letter(c54="fifty-four"),
        letter(note=long, tags=[1, 2, "three", 4]),
    ]
    raw(gate, topic).produce([letter(), *faulty])
    page.goto(f"{gate.admin_url}/#/dead-letters?topic={topic}")
    faults = ["key.id = seven", "c54 = fifty-four", "tags[]"]
    expect(page.locator(".fault")).to_have_text(faults)

    marked = [("key", "id", "seven"), ("event", "c54", "fifty-four"), ("event", "tags", '"three"')]
    for place, (side, column, value) in enumerate(marked):
        page.locator("a.key").nth(place).click()
        expect(page.locator("tr.refused td:first-child")).to_have_text([column])
        expect(page.locator(f".{side} td mark")).to_have_text([value])
        expect(page.locator(".event tbody tr")).to_have_count(len(row) + 1)
        assert_fits(page)
        page.go_back()
    page.go_forward()
    page.get_by_text(f"{len(long):,} characters").click()
    assert page.locator(".long > bdi").inner_text() == long


def test_a_letter_is_corrected_where_it_is_read(kafka, gate, topic, raw, page):
    raw(gate, topic).produce([good(1), bad(2)])
    page.goto(f"{gate.admin_url}/#/topics/{topic}")
    follow(page, "key-2")
    click(page, "Correct…")
    value = page.get_by_label("Corrected value")
    expect(value).to_be_focused()
    faulty = value.input_value()
    value.fill(faulty.replace("text 2", "still text"))
    click(page, "Replay corrected…")
    click(question(page), "Replay 1 event")
    expect(question(page).get_by_role("alert")).to_contain_text("id")
    click(question(page), "Cancel")

    value.fill(faulty.replace('"text 2"', "2"))
    follow(page, "Jobs")
    page.go_back()
    click(page, "Replay corrected…")
    expect(question(page).locator("del")).to_contain_text("text 2")
    confirm(page, "Replay 1 event")
    expect(page.get_by_role("status")).to_have_text("Replayed 1 corrected event.")
    assert [json.loads(it.value)["payload"]["id"] for it in kafka.records(topic)] == [1, 2]
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("Dead letter replayed")
    expect(page.locator("main").get_by_role("button")).to_have_count(0)


def test_an_outcome_outlasts_a_restart_offers_the_way_on_and_goes_with_the_next_hold(
    kafka, new_gate, topic, raw, page
):
    gate = new_gate(kafka)
    producer = raw(gate, topic)
    producer.produce([good(1), with_dropped_column(2)])
    Operator(gate).approve(topic)
    producer.produce([with_dropped_column(3), with_dropped_column(4)])
    kafka.expire(topic, before=2)
    page.goto(f"{gate.admin_url}/#/topics/{topic}")
    click(page, "Replay…")
    confirm(page, "Replay 1 event")
    left = page.locator(".job .note", has_text="1 event left waiting as expired")
    expect(left).to_be_visible()

    gate.crash_and_restart()
    page.reload()
    expect(left).to_contain_text("verify --repair")
    assert_fits(page)
    click(left, "Replay by force…")
    expect(question(page).get_by_role("checkbox")).to_be_checked()
    confirm(page, "Replay 1 event")
    expect(page.get_by_role("status")).to_have_text("Replayed 1 event.")
    assert unranked(kafka.records(topic))[-1] == with_dropped_column(2)

    raw(gate, topic).produce([event(5, {"id": "five"})])
    expect(page.locator(".flow")).to_have_text("held")
    expect(page.locator(".job")).to_be_hidden()


def test_a_stopped_replay_goes_on_with_the_rest(kafka, gate, topic, raw, page):
    held = [with_dropped_column(it) for it in range(2, 300)]
    raw(gate, topic).produce([good(1), *held])
    Operator(gate).approve(topic)
    job = Admin(gate).post("replays", 202, select={"topic": topic}, rate=1)
    page.goto(f"{gate.admin_url}/#/jobs/{job['id']}")
    click(page, "Stop…")
    confirm(page, "Stop it")
    expect(page.get_by_role("status")).to_contain_text("Cancelled.")
    rest = Operator(gate).waiting("--topic", topic)
    click(page, "Go on with the rest…")
    confirm(page, f"Replay {rest} events")
    expect(page.get_by_role("status")).to_have_text(f"Replayed {rest} events.")
    assert unranked(kafka.records(topic)) == [good(1), *held]


def test_discarding_a_broken_event_lets_its_queue_go_on(kafka, new_gate, topic, raw, page):
    gate = new_gate(kafka, {"order": "strict"})
    raw(gate, topic).produce([good(1), bad(2), good(3), good(4)])
    page.goto(f"{gate.admin_url}/#/topics/{topic}")
    expect(page.get_by_text("only wait behind an earlier dead letter")).to_be_visible()
    rules = ["payload-mismatch", "queued", "queued"]
    expect(page.locator("td[data-heading=Fault] .tag")).to_have_text(rules)

    click(page, "Discard…")
    expect(question(page)).to_contain_text("2 queued events behind them will be replayed")
    discard(page, "Discard 1 event", "broken at the source")
    summary = "Discarded 1 event, and replayed 2 queued events."
    expect(page.get_by_role("status")).to_have_text(summary)
    expect(page.get_by_text("only wait behind an earlier dead letter")).to_be_hidden()
    assert unranked(kafka.records(topic)) == [good(1), good(3), good(4)]


def test_each_act_has_its_line_in_the_audit_trail(kafka, new_gate, topic, raw, page):
    gate = new_gate(kafka, {"mode": "dead-letter"})
    producer = raw(gate, topic)
    producer.produce([good(0)])
    page.goto(f"{gate.admin_url}/#/topics/{topic}")
    page.get_by_label("Your name").fill("Grace")
    for events, label in enumerate(["1 event", "2 events", "3 events"], start=1):
        producer.produce([bad(10 * events + it) for it in range(events)])
        click(page, "Discard…")
        discard(page, f"Discard {label}", "a load test")
        expect(page.get_by_role("status")).to_have_text(f"Discarded {label}.")
    producer.produce([with_dropped_column(1)])
    click(page, "Reject…")
    confirm(page, "Reject 1 change")
    Operator(gate).replay("--topic", topic, code=1)
    gate.write_policy("tests", {"topics": ["test-*"], "evolution": "frozen"})
    gate.reload_policies()

    follow(page, "Audit")
    rows = page.locator("tbody tr")
    expect(rows.nth(0)).to_contain_text("Policy file edited")
    rows.nth(0).get_by_text("The edit").click()
    expect(rows.nth(0).locator("ins")).to_have_text(['evolution = "frozen"'])
    expect(rows.nth(1).locator("td")).to_contain_text(["Dead letters replayed", topic, "0", "ada"])
    expect(rows.nth(2).locator("td")).to_contain_text(["Change rejected", "note", "1", "Grace"])
    assert_fits(page)

    page.get_by_label("Who").fill("grace")
    page.get_by_label("What").select_option("dead-letters-discarded")
    page.reload()
    expect(page.locator("td[data-heading=Events]")).to_have_text(["3", "2", "1"])
    expect(page.locator("q")).to_have_text(["a load test"] * 3)
