"""Topics, pending changes, dead letters and jobs through the admin API."""

import pytest

from harness.admin import Admin
from harness.events import MIB, bad, good, with_dropped_column
from harness.operator import unranked
from harness.relay import Spoil
from rig.process import wait_for


@pytest.mark.quick
def test_a_held_topic_is_approved_replayed_and_accounted_for(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    admin, held = Admin(gate), [with_dropped_column(number) for number in (2, 3, 4)]
    raw(gate, topic).produce([good(1)])
    [baseline] = admin.wait_for_flow(topic, "flowing", 0)["baselines"]
    assert [column["name"] for column in baseline["columns"]] == ["id", "note"]

    raw(gate, topic).produce([*held, bad(5)])
    seen = admin.wait_for_flow(topic, "held", 4)
    assert (seen["counts"]["delivered"], sum(seen["rates"]["refused"])) == (1, 4)
    assert [it["name"] for it in admin.get("topics")["topics"]] == [topic]
    [change] = seen["waiting_changes"]
    note = admin.get(f"changes/{change}")["columns"][1]
    assert (note["after"], note["differences"][0]["rule"]) == (None, "field-removed")
    assert admin.post(f"changes/{change}/reject")["status"] == "rejected"
    admin.wait_for_flow(topic, "incomplete", 4)
    assert admin.post(f"changes/{change}/approve")["status"] == "approved"
    assert "already approved" in admin.post(f"changes/{change}/approve", 409)["detail"]
    assert admin.get("changes", topic=topic)["changes"] == []

    trial = admin.finish(admin.post("replays", 202, select={"topic": topic}, dry_run=True))
    assert (trial["progress"]["replayed"], kafka.stored(topic)) == (3, [good(1)])
    job = admin.finish(admin.post("replays", 202, select={"topic": topic}))
    progress = job["progress"]
    assert (job["state"], progress["replayed"], progress["done"]) == ("done", 3, progress["total"])
    assert [(it["cause"], it["count"]) for it in progress["left"]] == [("payload-mismatch", 1)]
    assert unranked(kafka.stored(topic)) == [good(1), *held]

    admin.post("discards", 400, select={}, why=" ")
    admin.finish(admin.post("discards", 202, select={"key": "key-5"}, why="a test row"))
    admin.wait_for_flow(topic, "flowing", 0)
    assert "key-5" not in str(admin.get("jobs"))
    assert [(it["action"], it["why"]) for it in admin.get("audit")["entries"]] == [
        ("dead-letters-discarded", "a test row"),
        ("dead-letters-replayed", None),
        ("change-approved", None),
        ("change-rejected", None),
    ]


def test_dead_letters_come_in_pages_of_bounded_size(kafka, gate, topic, raw):
    admin = Admin(gate)
    raw(gate, topic).produce([bad(1), bad(2, 2 * MIB), bad(3)])
    first = admin.get("dead-letters", topic=topic, limit=2)
    last = admin.get("dead-letters", topic=topic, limit=2, after=first["next"])
    small, large, third = first["dead_letters"] + last["dead_letters"]
    assert small["record"]["value"]["json"]["id"] == "text 1"
    assert (large["record"], last["next"]) == (None, None)
    assert len(admin.get(f"dead-letters/{large['id']}")["record"]["value"]["json"]["note"]) > MIB
    assert admin.get("dead-letters", topic=topic, key="key-3")["dead_letters"] == [third]
    assert admin.get("dead-letters", topic=topic, until=small["at"])["dead_letters"] == []
    [group] = admin.get("dead-letters/groups", topic=topic)["groups"]
    assert (group["rule"], group["count"]) == ("payload-mismatch", 3)


def test_a_blocked_topic_says_so(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, {"mode": "block"})
    producer = raw(gate, topic)
    assert producer.attempt(producer.batch([bad(1)])).error_code
    assert Admin(gate).wait_for_flow(topic, "blocked", 0)["counts"]["blocked"] == 1


def test_a_cancelled_replay_is_finished_by_the_next(kafka, relay, new_gate, topic, raw):
    gate, held = new_gate(relay), [with_dropped_column(number) for number in range(2, 42)]
    admin = Admin(gate)
    raw(gate, topic).produce([good(1), *held])
    [change] = admin.get("changes")["changes"]
    admin.post(f"changes/{change['id']}/approve")
    with relay.fault(topic, Spoil.HOLD) as fault:
        job = admin.post("replays", 202, select={}, rate=10)
        fault.wait_until_hit()
        admin.post(f"jobs/{job['id']}/cancel")
    job = admin.finish(job)
    assert job["state"] == "cancelled"
    assert job["progress"]["replayed"] < len(held)
    admin.finish(admin.post("replays", 202, select={}))
    wait_for("the commit", lambda: unranked(kafka.stored(topic)) == [good(1), *held])
