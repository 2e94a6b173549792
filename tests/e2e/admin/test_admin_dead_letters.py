"""Topics, pending changes, dead letters and jobs through the admin API."""

import pytest

from harness.admin import Admin
from harness.events import MIB, bad, good, with_dropped_column, with_widened_id
from harness.operator import Operator, unranked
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


def keys(page):
    return [int(it["event"]["key"]["text"].removeprefix("key-")) for it in page["dead_letters"]]


def test_one_key_is_found_among_thousands_and_pages_hold_still(kafka, new_gate, name, raw):
    gate = new_gate(kafka)
    admin, topics = Admin(gate), [kafka.create_topic(f"{name}-{it}") for it in "ab"]
    raw(gate, topics[0]).produce([bad(number) for number in range(1500)])
    other = raw(gate, topics[1])
    other.produce([good(0)])
    other.produce([with_dropped_column(number) for number in range(1500, 3000)])

    found = admin.get("dead-letters", key="key-2777")
    assert (keys(found), found["total"]) == ([2777], 1)
    letter = admin.get(f"dead-letters/{found['dead_letters'][0]['id']}")
    assert letter["topic"] == topics[1]
    for only in ({"rule": "field-removed"}, {"change": letter["change"]}, {"topic": "*-b"}):
        assert admin.get("dead-letters", limit=1, **only)["total"] == 1500
    first = admin.get("dead-letters", topic=topics[1], limit=1)["dead_letters"][0]
    assert admin.get("dead-letters", limit=1, since=first["at"])["total"] == 1500

    query = {"order": "newest", "limit": 1000}
    pages = [admin.get("dead-letters", **query)]
    while last := pages[-1]["next"]:
        other.produce([bad(9000 + len(pages))])
        pages.append(admin.get("dead-letters", after=last, bound=pages[0]["bound"], **query))
    assert [key for page in pages for key in keys(page)] == list(range(2999, -1, -1))
    assert [(it["preceding"], it["total"]) for it in pages] == [(n, 3000) for n in (0, 1000, 2000)]

    page = admin.get("dead-letters", limit=2)
    admin.finish(admin.post("discards", 202, select={"id": page["next"]}, why="seen"))
    assert keys(admin.get("dead-letters", limit=2, after=page["next"])) == [2, 3]
    assert keys(admin.call("GET", "dead-letters", params={"status": "discarded"})) == [1]


def test_a_discard_takes_what_was_counted_and_nothing_that_came_since(kafka, gate, topic, raw):
    admin, producer = Admin(gate), raw(gate, topic)
    producer.produce([good(0), bad(1)])
    shown = admin.get("dead-letters/groups", topic=topic)
    producer.produce([with_dropped_column(number) for number in range(2, 202)])
    select = {"topic": topic, "bound": shown["bound"]}
    job = admin.finish(admin.post("discards", 202, select=select, why="malformed"))
    assert (shown["total"], job["progress"]["discarded"]) == (1, 1)
    assert admin.get("dead-letters/groups", topic=topic)["total"] == 200


def test_a_discard_can_be_limited_to_a_rejected_change(kafka, gate, topic, raw):
    admin, producer = Admin(gate), raw(gate, topic)
    producer.produce([good(0), with_dropped_column(1), bad(2), with_widened_id(3)])
    change = admin.get("dead-letters", topic=topic, key="key-1")["dead_letters"][0]["change"]
    admin.post(f"changes/{change}/reject")
    bound = admin.get("dead-letters", change=change)["bound"]
    producer.produce([with_dropped_column(4)])
    admin.finish(admin.post("discards", 202, select={"change": change, "bound": bound}, why="no"))
    assert keys(admin.get("dead-letters", topic=topic)) == [2, 3, 4]


def test_a_replay_takes_what_was_counted_and_a_foreign_bound_is_refused(kafka, gate, topic, raw):
    admin, producer = Admin(gate), raw(gate, topic)
    producer.produce([good(0), with_dropped_column(1)])
    bound = admin.get("dead-letters", topic=topic)["bound"]
    producer.produce([with_dropped_column(2)])
    Operator(gate).approve(topic)
    admin.finish(admin.post("replays", 202, select={"topic": topic, "bound": bound}))
    assert unranked(kafka.records(topic)) == [good(0), with_dropped_column(1)]

    assert "such as" in admin.post("discards", 400, select={"bound": "7"}, why="no")["detail"]
    foreign = "ffffffff-999999"
    assert "replaced" in admin.get("dead-letters", 409, bound=foreign)["detail"]
    job = admin.finish(admin.post("discards", 202, select={"bound": foreign}, why="no"))
    assert (job["state"], keys(admin.get("dead-letters", topic=topic))) == ("failed", [2])


def test_a_count_says_how_many_letters_a_discard_would_leave_in_the_queue(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka, {"order": "strict"})
    admin = Admin(gate)
    raw(gate, topic).produce([good(0), bad(1), good(2), good(3)])
    shown = admin.get("dead-letters")
    assert (shown["total"], shown["queued"]) == (3, 2)
    raw(gate, topic).produce([good(4), bad(5)])
    job = admin.finish(admin.post("discards", 202, select={"bound": shown["bound"]}, why="bad"))
    assert job["progress"]["discarded"] == 1
    assert unranked(kafka.records(topic)) == [good(0), good(2), good(3), good(4)]
    assert keys(admin.get("dead-letters")) == [5]
