"""What the admin, the metrics and the console make of the results that `verify` records."""

from datetime import datetime

from playwright.sync_api import expect

from harness.admin import Admin
from harness.browser import open_page
from harness.console import click, confirm, follow
from harness.events import good
from harness.records import Record
from harness.verifications import finished_s, result
from rig.process import wait_for

HOUR_S = 3600
MARKUP = "<img src=x onerror=alert(1)>"
NEVER = {"result": None, "proved_equal_at": None, "key_range": None}


def status(gate, topic):
    return Admin(gate).get(f"topics/{topic}")["verification"]


def test_the_last_proof_outlives_failed_runs_key_ranges_and_a_restart(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    raw(gate, topic).produce([good(1)])
    assert status(gate, topic) == NEVER
    assert "headgate_verify_outcome{" not in gate.probe("/metrics")[1]

    proof = result(topic, "equal", 2 * HOUR_S)
    failure = result(topic, "different", HOUR_S, missing=2, replica_differences=1)
    junk = Record(f"verification/{topic}/whole-incomplete".encode(), b'{"version":1}')
    spot_check = result(topic, "equal", is_key_range=True)
    raw(kafka, gate.state_topic).produce([proof, failure, junk, spot_check])
    found = wait_for("the results", lambda: (it := status(gate, topic))["key_range"] and it)
    assert (found["result"]["outcome"], found["result"]["missing"]) == ("different", 2)
    assert datetime.fromisoformat(found["proved_equal_at"]).timestamp() == finished_s(proof)

    gate.crash_and_restart()
    assert status(gate, topic) == found
    names = ("outcome", "differences", "timestamp_seconds", "equal_timestamp_seconds")
    values = [gate.metric(f"headgate_verify_{name}", topic=topic) for name in names]
    assert values == [1, 3, finished_s(failure), finished_s(proof)]
    assert gate.metric("headgate_verify_outcome", outcome="different") == 1


def test_a_forgotten_topic_loses_its_series_on_every_sidecar(kafka, new_gate, raw):
    gate = new_gate(kafka)
    runs = [result("gone", "equal"), result("gone", "incomplete"), result("kept", "equal")]
    raw(kafka, gate.state_topic).produce(runs)
    Admin(gate).call("DELETE", "topics/gone/verification", 204)
    Admin(gate).call("DELETE", "topics/gone/verification", 404)
    other = new_gate(kafka, state_topic=gate.state_topic, dead_letter_topic=gate.dead_letter_topic)
    for sidecar in (gate, other):
        page = sidecar.probe("/metrics")[1]
        assert ('topic="kept"' in page, 'topic="gone"' in page) == (True, False)


def test_the_console_says_when_each_topic_was_last_proved_equal(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    raw(gate, topic).produce([good(1)])
    runs = [
        result("shop.customers", "equal", 2 * HOUR_S),
        result("shop.orders", "equal", 72 * HOUR_S),
        result("shop.orders", "different", 60, missing=2, different=1, tables=[MARKUP]),
        result("shop.orders", "equal", is_key_range=True),
        result("shop.places", "incomplete", not_compared=1),
        result("shop.stock", "equal", is_key_range=True),
    ]
    raw(kafka, gate.state_topic).produce(runs)
    with open_page() as page:
        page.goto(gate.admin_url)
        expect(page.get_by_role("heading", name="2 of 5 topics need attention")).to_be_visible()
        names = ["shop.orders", "shop.places", "shop.customers", "shop.stock", topic]
        expect(page.locator("a.line .name")).to_have_text(names)
        cells = ["Differslast equal 3 days ago", "Partly comparednever proved equal", "Equal2 h"]
        expect(page.locator(".verified")).to_contain_text(cells + ["Never verified"] * 2)

        page.locator("a.line", has_text="shop.orders").click()
        section = page.locator(".verification")
        expect(section.locator("h2 small")).to_have_text(MARKUP)
        rows = section.locator("tbody tr")
        expect(rows).to_contain_text(["Whole table", "Key range"])
        expect(rows).to_contain_text(["2 missing, 1 different", "Equal"])
        expect(section).to_contain_text("Last proved equal on")

        click(section, "Forget…")
        confirm(page, "Forget")
        follow(page, "Topics")
        expect(page.get_by_role("heading", name="1 of 4 topics needs attention")).to_be_visible()
