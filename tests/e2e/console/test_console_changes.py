"""Deciding changes in the console."""

import pytest
from playwright.sync_api import expect

from harness.admin import Admin
from harness.console import assert_fits, click, confirm, discard, event, follow, line_of, question
from harness.events import bad, connect_json, good, record, with_dropped_column
from harness.operator import Operator, unranked


@pytest.fixture
def produce(gate, topic, raw, page):
    """Writes to a topic that has a baseline, and whose page is open."""
    producer = raw(gate, topic)
    producer.produce([good(1)])
    page.goto(f"{gate.admin_url}/#/topics/{topic}")
    return producer.produce


def with_text_id(number):
    return record(number, connect_json({"id": str(number)}, id="string"))


def test_each_of_two_changes_has_its_own_count_diff_and_decision(kafka, gate, topic, produce, page):
    meant = [with_dropped_column(2), with_dropped_column(3)]
    produce([*meant, with_text_id(4)])
    cards = page.locator(".change")
    expect(cards.locator("h2 a")).to_have_text(["2 held events", "1 held event"])
    expect(cards.nth(0).locator("tr.refused")).to_contain_text(["note"])
    expect(cards.nth(1).locator("tr.refused").first).to_contain_text("type-changed")
    assert_fits(page)

    click(cards.nth(1), "Reject…")
    confirm(page, "Reject 1 change")
    expect(cards.nth(1)).to_contain_text("Rejected change")
    click(cards.nth(0), "Approve and replay…")
    expect(question(page).locator("li")).to_contain_text(["2 held events"])
    expect(question(page).locator("td:last-child")).to_have_text(["1"])
    confirm(page, "Approve 1 change")
    expect(page.get_by_role("status")).to_have_text("Replayed 2 events.")
    assert unranked(kafka.records(topic)) == [good(1), *meant]
    assert [it["status"] for it in Admin(gate).get("changes", topic=topic)["changes"]] == [
        "rejected"
    ]


def test_an_approval_takes_only_what_it_showed(kafka, gate, topic, produce, page):
    admin = Admin(gate)
    produce([with_dropped_column(2)])
    click(page, "Approve and replay…")
    expect(question(page).locator("li")).to_have_count(1)
    [shown] = admin.get("changes", topic=topic)["changes"]
    admin.post(f"changes/{shown['id']}/reject")
    click(question(page), "Approve 1 change")
    expect(question(page)).to_contain_text("This changed while you were reading")
    expect(question(page).locator("li .tag")).to_have_text("rejected")

    produce([with_text_id(3)])
    confirm(page, "Approve 1 change")
    expect(page.get_by_role("status")).to_have_text("Replayed 1 event.")
    assert unranked(kafka.records(topic)) == [good(1), with_dropped_column(2)]
    [later] = admin.get("changes", topic=topic)["changes"]
    assert later["status"] == "waiting"


def test_a_rejected_change_whose_events_are_discarded_leaves_the_baseline(
    gate, topic, produce, page
):
    produce([with_dropped_column(2), with_dropped_column(3), bad(4)])
    click(page, "Reject…")
    confirm(page, "Reject 1 change")
    click(page, "Discard its events…")
    discard(page, "Discard 2 events", "a mistaken migration")
    expect(page.get_by_role("status")).to_have_text("Discarded 2 events.")
    assert Operator(gate).waiting("--topic", topic) == 1

    page.reload()
    expect(page.locator(".baseline td:first-child")).to_have_text(["id", "note"])
    expect(page.locator(".change, tr.refused")).to_have_count(0)
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)


def test_a_change_that_a_policy_allows_cannot_be_rejected(kafka, gate, topic, produce, page):
    produce([with_dropped_column(2)])
    expect(page.get_by_role("button", name="Reject…")).to_be_visible()
    Admin(gate).put_policy("allowing", 201, topics=[topic], allow=["field-removed"])
    choices = ["Replay its events…", "Discard its events…"]
    expect(page.locator(".change").get_by_role("button")).to_have_text(choices)
    click(page, choices[0])
    confirm(page, "Replay 1 event")
    expect(page.locator(".flow")).to_have_text("flowing")
    assert unranked(kafka.records(topic)) == [good(1), with_dropped_column(2)]


def test_a_decimals_new_scale_reads_as_a_database_would_say_it(gate, topic, raw, page):
    def decimal(scale):
        name = "org.apache.kafka.connect.data.Decimal"
        parameters = {"scale": str(scale), "connect.decimal.precision": "10"}
        return {"type": "bytes", "name": name, "version": 1, "parameters": parameters}

    old = event(1, {"id": 1, "total": "BNI="}, total=decimal(2))
    raw(gate, topic).produce([old, event(2, {"id": 2, "total": "AeII"}, total=decimal(4))])
    page.goto(f"{gate.admin_url}/#/topics/{topic}")
    cells = page.locator("tr.refused td")
    expect(cells).to_contain_text(["total", "decimal(10,2)", "decimal(10,4)", "scale 2 to 4"])
    expect(cells.last).to_be_in_viewport(ratio=1)
    expect(page.locator(".letters mark")).to_have_text("12.3400")
    assert "AeII" not in page.content()
    assert_fits(page)


def test_a_link_to_a_change_leads_to_it_and_later_to_its_decision(gate, topic, produce, page):
    produce([with_dropped_column(2)])
    [change] = Admin(gate).get("changes", topic=topic)["changes"]
    page.goto(f"{gate.admin_url}/#/topics/{topic}?change={change['id']}")
    expect(page.locator(".change.target")).to_contain_text(change["id"])
    Operator(gate).release(topic)
    follow(page, "See who decided it")
    expect(page.locator("tbody tr").last).to_contain_text("ada")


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
    line.click()
    expect(page.get_by_text("Its events are rewritten to the baseline")).to_be_visible()
    click(page, "Approve…")
    confirm(page, "Approve 1 change")
    expect(page.locator(".flow")).to_have_text("flowing")
    assert len(kafka.stored(topic)) == 3
