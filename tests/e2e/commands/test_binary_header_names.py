"""Kafka stores a header name that is not UTF-8, so every reader of a topic has to take one."""

from dataclasses import replace

from harness.admin import Admin
from harness.events import good, with_dropped_column
from harness.operator import Operator

NOT_UTF8 = b"\xff\xfe".decode(errors="surrogateescape")


def with_binary_name(event):
    return replace(event, headers=((NOT_UTF8, b"x"),))


def test_topics_with_such_names_are_counted_shown_and_replayed(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    raw(kafka, gate.dead_letter_topic).produce([with_binary_name(good(9))])
    raw(gate, topic).produce([with_binary_name(it) for it in (good(1), with_dropped_column(2))])

    operator, admin = Operator(gate), Admin(gate)
    [change] = operator.json("changes", "show", "--topic", topic)
    assert change["waiting_events"] == operator.waiting() == len(operator.show()) == 1
    admin.wait_for_flow(topic, "held", 1)
    report = admin.post(f"topics/{topic}/dry-run")
    assert (report["recent"]["passed"], report["dead_letters"]["refused"]) == (1, 1)
    operator.approve(topic)
    assert operator.replay() == {"replayed": 1}
    assert len(operator.run("tail", topic, "--from-beginning", "--exit").splitlines()) == 2
