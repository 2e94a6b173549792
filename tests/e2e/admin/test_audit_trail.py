"""The audit trail has one line for each act, with who, what and how many events."""

import signal

from harness.admin import Admin
from harness.events import bad, good, with_dropped_column
from harness.operator import Operator, finish
from harness.relay import Spoil
from rig.process import wait_for


def lines(admin, *fields, **query):
    """Oldest first."""
    entries = reversed(admin.get("audit", **query)["entries"])
    return [tuple(it[name] for name in fields) for it in entries]


def test_three_discards_with_one_reason_are_three_lines_with_counts(gate, topic, raw):
    admin = Admin(gate)
    for count in (1, 2, 3):
        raw(gate, topic).produce([bad(10 * count + it) for it in range(count)])
        admin.finish(admin.post("discards", 202, select={"topic": topic}, why="test rows"))
    assert lines(admin, "action", "events", "why", "verified", topic=topic) == [
        ("dead-letters-discarded", count, "test rows", None) for count in (1, 2, 3)
    ]


def test_a_replay_is_one_line_over_many_transactions_and_if_it_wrote_nothing(
    kafka, gate, name, raw
):
    admin, operator = Admin(gate), Operator(gate)
    topics = [kafka.create_topic(f"{name}-{it}") for it in "ab"]
    for topic in topics:
        raw(gate, topic).produce([good(0), *map(with_dropped_column, range(1, 11))])
    operator.replay("--topic", f"{name}-*", code=1)
    operator.replay("--topic", f"{name}-*", "--dry-run", code=1)
    for topic in topics:
        operator.approve(topic)
    operator.replay("--topic", f"{name}-*", "--rate", 8, "--by", "bo")
    query = {"topic": topics[1], "action": "dead-letters-replayed"}
    assert lines(admin, "by", "events", "topics", "what", "state", **query) == [
        ("ada", 0, topics, "20 left waiting (field-removed)", "done"),
        ("bo", 20, topics, None, "done"),
    ]


def test_a_killed_replay_has_its_line_and_its_open_transaction_hides_nothing(
    kafka, relay, new_gate, name, raw
):
    gate = new_gate(kafka)
    admin, operator = Admin(gate), Operator(gate)
    first, second = (kafka.create_topic(f"{name}-{it}") for it in "ab")
    for topic in (first, second):
        raw(gate, topic).produce([good(0), *map(with_dropped_column, (1, 2, 3))])
        operator.approve(topic)

    def has_written():
        return len(kafka.stored(second, committed=False)) > 1

    with relay.fault(gate.state_topic, Spoil.HOLD_ACK, once=has_written):
        replay = Operator(gate, kafka=relay.bootstrap).start("replay")

        def has_open_mark():
            values = (it.value or b"" for it in kafka.stored(gate.state_topic, committed=False))
            return any(b'"outcome"' in it and second.encode() in it for it in values)

        wait_for("the second topic's mark", has_open_mark)
        replay.kill()
        finish(replay, -signal.SIGKILL)
    admin.put_policy("later", 201, topics=["other"])
    assert lines(admin, "action", "events", "topic", limit=2) == [
        ("dead-letters-replayed", 3, first),
        ("policy-stored", None, None),
    ]


def test_lines_say_what_changed_and_can_be_filtered_and_paged(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    admin = Admin(gate)
    stored = admin.put_policy("shop", 201, topics=["shop.*"])
    edited = admin.put_policy("shop", 200, stored["etag"], topics=["shop.*"], mode="observe")
    raw(gate, topic).produce([good(0), with_dropped_column(1), with_dropped_column(2)])
    [change] = admin.wait_for_flow(topic, "held", 2)["waiting_changes"]
    admin.post(f"changes/{change}/reject")
    Operator(gate).run("dead-letters", "discard", "--change", change, "--why", "no", "--by", "Bo")

    texts = [(None, stored["text"]), (stored["text"], edited["text"])]
    assert lines(admin, "before", "after", policy="shop") == texts
    assert lines(admin, "what", policy="shop")[1] == ('`mode` was set to "observe"',)
    rejection, discard = lines(admin, "action", "events", "what", change=change)
    assert (rejection[:2], "`note`" in rejection[2]) == (("change-rejected", 2), True)
    assert discard[:2] == ("dead-letters-discarded", 2)
    assert lines(admin, "by", by="bO") == [("Bo",)]
    assert len(lines(admin, "by", action="policy-stored,change-rejected")) == 3
    [(at,)] = lines(admin, "at", action="change-rejected")
    assert [len(lines(admin, "at", **{it: at})) for it in ("since", "until")] == [2, 2]
    assert "no action `stored`" in admin.get("audit", 400, action="stored")["detail"]

    newest = admin.get("audit", limit=3)
    oldest = admin.get("audit", limit=3, before=newest["next"])
    assert newest["entries"] + oldest["entries"] == admin.get("audit")["entries"]
    assert (len(oldest["entries"]), oldest["next"]) == (1, None)
