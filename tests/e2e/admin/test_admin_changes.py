"""Deciding on pending changes: what each shows, and that a decision is held to what was shown."""

import json
import os
import pty
import subprocess
from contextlib import closing

import pytest

from harness.admin import Admin
from harness.envelopes import Database
from harness.events import connect_json, good, record, with_dropped_column, with_widened_id
from harness.operator import Operator, finish
from harness.topics import unique
from rig.headgate import BINARY
from rig.process import wait_for


def with_dropped_and_added_column(number):
    """It builds on `with_dropped_column`, and adds only what every policy allows."""
    return record(number, connect_json({"id": number, "extra": "e"}))


def with_decimal(number, precision, scale):
    parameters = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    name = "org.apache.kafka.connect.data.Decimal"
    field = {"field": "amount", "type": "bytes", "name": name, "parameters": parameters}
    event = {"schema": {"type": "struct", "fields": [field]}, "payload": {"amount": "BNI="}}
    return record(number, json.dumps(event).encode())


def counted(admin, topic, *counts):
    """The topic's changes, once their events have been counted."""

    def found():
        changes = admin.get("changes", topic=topic)["changes"]
        return tuple(it["waiting_events"] for it in changes) == counts and changes

    return wait_for(f"changes with {counts} events", found)


def ids(changes):
    return [it["id"] for it in changes]


def if_match(preview):
    return {"headers": {"If-Match": preview["etag"]}}


def decisions(kafka, gate, change):
    values = [json.loads(it.value) for it in kafka.stored(gate.state_topic) if it.value]
    return [it for it in values if it.get("id") == change["id"] and "by" in it]


def test_each_change_has_its_own_count_diff_and_decision(kafka, gate, topic, raw):
    admin = Admin(gate)
    dropped = [with_dropped_column(number) for number in (2, 3, 4)]
    raw(gate, topic).produce([good(1), *dropped, with_widened_id(5)])
    unmeant, meant = counted(admin, topic, 3, 1)
    assert unmeant["summary"] == ["`note` was removed (it was text)"]
    assert meant["summary"] == ["`id` changed from integer to bigint"]
    assert meant["after"] == [unmeant["id"]]

    admin.post(f"changes/{unmeant['id']}/reject")
    preview = admin.get("approval", changes=meant["id"])
    assert (ids(preview["changes"]), preview["lets_through"]) == ([meant["id"]], [])
    order = {"changes": [meant["id"]]}
    admin.finish(admin.call("POST", "releases", 202, json=order, **if_match(preview)))
    assert [it.key for it in kafka.stored(topic)] == [b"key-1", b"key-5"]
    assert ids(counted(admin, topic, 3)) == [unmeant["id"]]

    for change, events in ((unmeant, 3), (meant, 1)):
        recorded = decisions(kafka, gate, change)[0]
        assert (recorded["differences"], recorded["waiting_events"]) == (change["summary"], events)


def test_a_decimal_is_shown_with_its_precision_and_scale(gate, topic, raw):
    admin = Admin(gate)
    raw(gate, topic).produce([with_decimal(1, 10, 2), with_decimal(2, 12, 4)])
    [change] = counted(admin, topic, 1)
    [column] = admin.get(f"changes/{change['id']}")["columns"]
    types = column["before"]["sql_type"], column["after"]["sql_type"]
    assert types == ("decimal(10,2)", "decimal(12,4)")
    assert column["differences"][0]["summary"] == "scale 2 to 4, precision 10 to 12"
    sentence = "`amount` changed from decimal(10,2) to decimal(12,4): scale 2 to 4"
    assert sentence in Operator(gate).run("changes", "show", change["id"])


def test_a_declared_rename_is_listed_as_one(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, {"mode": "adapt", "renamed": {"note": "extra"}})
    raw(gate, topic).produce([good(1), with_dropped_and_added_column(2)])
    listed = Operator(gate).run("changes", "list")
    assert "adapting" in listed
    assert "`note` was renamed to `extra`" in listed
    assert "more" not in listed


def test_a_rejected_change_with_no_events_is_not_the_topics_state(gate, topic, raw):
    admin, operator, source = Admin(gate), Operator(gate), Database()
    raw(gate, topic).produce([source.row(1), source.held(2), source.row(3)])
    [change] = counted(admin, topic, 1)
    assert admin.post(f"changes/{change['id']}/reject")["outstanding"]
    assert admin.get("approval", changes=change["id"])["warnings"] == []

    operator.run("dead-letters", "discard", "--change", change["id"], "--why", "rolled back")
    assert not counted(admin, topic, 0)[0]["outstanding"]
    assert admin.wait_for_flow(topic, "flowing", 0)["waiting_changes"] == []
    assert "can hold that table" in admin.get("approval", changes=change["id"])["warnings"][0]


@pytest.mark.parametrize("lenient", [{"allow": ["field-removed"]}, {"evolution": "none"}], ids=str)
def test_a_change_that_a_policy_allows_cannot_be_rejected(kafka, gate, topic, raw, lenient):
    admin, operator, source = Admin(gate), Operator(gate), Database()
    raw(gate, topic).produce([source.row(1), source.held(2)])
    [change] = counted(admin, topic, 1)
    assert not change["allowed"]
    admin.put_policy(unique("lenient"), 201, topics=[topic], **lenient)

    assert admin.get(f"changes/{change['id']}")["allowed"]
    assert admin.wait_for_flow(topic, "incomplete", 1)["waiting_changes"] == []
    why = "now lets its events pass"
    assert why in admin.post(f"changes/{change['id']}/reject", 409)["detail"]
    assert why in operator.run("changes", "reject", change["id"], code=2)
    assert why in operator.run("changes", "reject", "--topic", topic, code=1)
    assert " allowed " in operator.run("changes", "list", "--topic", topic)
    assert decisions(kafka, gate, change) == []
    assert operator.replay("--topic", topic) == {"replayed": 1}


def test_an_approval_does_what_its_preview_showed_or_nothing(kafka, gate, topic, raw):
    admin, producer = Admin(gate), raw(gate, topic)
    producer.produce([good(1), with_dropped_column(2)])
    [first] = counted(admin, topic, 1)
    stale = admin.get("approval", changes=first["id"])

    producer.produce([with_dropped_and_added_column(3)])
    admin.call("POST", f"changes/{first['id']}/approve", 412, **if_match(stale))
    admin.call("POST", "releases", 412, json={"changes": [first["id"]]}, **if_match(stale))
    assert decisions(kafka, gate, first) == []

    preview = admin.get("approval", changes=first["id"])
    assert ids(preview["lets_through"]) == ids(counted(admin, topic, 1, 1)[1:])
    producer.produce([with_dropped_column(4)])
    admin.call("POST", f"changes/{first['id']}/approve", **if_match(preview))
    assert Operator(gate).replay("--topic", topic) == {"replayed": 3}


def test_a_preview_names_the_earlier_changes_that_an_approval_takes_along(gate, topic, raw):
    admin = Admin(gate)
    raw(gate, topic).produce([good(1), with_dropped_column(2), with_widened_id(3)])
    earlier, later = counted(admin, topic, 1, 1)
    path = f"changes/{later['id']}/approve"
    assert earlier["id"] in admin.post(path, 409)["detail"]
    preview = admin.get("approval", changes=later["id"])
    assert ids(preview["changes"]) == [earlier["id"], later["id"]]
    assert admin.call("POST", path, **if_match(preview))["id"] == later["id"]
    assert admin.get("changes", topic=topic)["changes"] == []
    admin.post(path, 409)


def test_a_rejection_since_the_preview_stops_an_approval(gate, topic, raw):
    admin = Admin(gate)
    raw(gate, topic).produce([good(1), with_dropped_column(2)])
    [change] = counted(admin, topic, 1)
    preview = admin.get("approval", changes=change["id"])
    Operator(gate).run("changes", "reject", change["id"])
    admin.call("POST", f"changes/{change['id']}/approve", 412, **if_match(preview))


def test_the_prompt_approves_only_what_it_showed(kafka, gate, topic, raw):
    producer = raw(gate, topic)
    producer.produce([good(1), with_dropped_column(2)])
    ours, theirs = pty.openpty()
    flags = [f"--kafka={kafka.bootstrap}", f"--state-topic={gate.state_topic}"]
    words = [BINARY, "changes", "approve", "--topic", topic, *flags]
    with closing(os.fdopen(ours, "r+b", buffering=0)) as terminal:
        command = subprocess.Popen(words, stdin=theirs, stderr=theirs, text=True)
        os.close(theirs)

        def read_until(end):
            shown = b""
            while end not in shown:
                shown += terminal.read(4096)
            return shown

        assert b"1 in the dead letters" in read_until(b"[y/N]")
        producer.produce([with_dropped_and_added_column(3)])
        terminal.write(b"y\n")
        read_until(b"nothing was approved")
        finish(command, code=2)
    assert len(Admin(gate).get("changes", topic=topic)["changes"]) == 2


def test_a_pattern_chooses_the_topics_of_every_command(kafka, gate, raw):
    shop = unique("test-shop")
    *ours, other = [kafka.create_topic(it) for it in (f"{shop}.a", f"{shop}.b", f"{shop}-other.a")]
    for topic in (*ours, other):
        raw(gate, topic).produce([good(1), with_dropped_column(2)])
    operator, pattern = Operator(gate), ("--topic", f"{shop}.*")

    def topics(*words):
        return sorted(it["topic"] for it in operator.json("changes", *words))

    assert topics("list", *pattern) == topics("show", *pattern) == ours
    assert topics("list", "--topic", f"{shop}.?", "--topic", other) == [other, *ours]
    expect = ("expect", "--rule", "type-widened", "--column", "id")
    assert topics(*expect, *pattern) == topics("permits", *pattern) == ours
    assert "matches" in operator.run("changes", *expect, "--topic", "absent.*", code=2)
    assert "only wildcards" in operator.run("changes", "list", "--topic", "shop.(a|b)", code=2)

    assert operator.release(f"{shop}.*")["replayed"] == 2
    assert [len(kafka.stored(topic)) for topic in (*ours, other)] == [2, 2, 1]
    assert topics("reject", "--topic", f"{shop}*") == [other]
