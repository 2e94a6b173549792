"""What any sidecar can tell of a job, during it and long after it."""

import pytest

from harness.admin import Admin
from harness.events import bad, good, with_dropped_column
from harness.operator import Operator
from harness.relay import Spoil
from rig.process import wait_for


@pytest.fixture
def pair(kafka, relay, new_gate):
    """Two sidecars of one pipeline, of which the first reaches Kafka through the relay."""
    first = new_gate(relay)
    shared = {"state_topic": first.state_topic, "dead_letter_topic": first.dead_letter_topic}
    return first, new_gate(kafka, **shared)


def test_an_outcome_and_its_way_on_outlive_the_sidecar_and_age_visibly(kafka, pair, name, raw):
    here, there = pair
    topic = kafka.create_topic(name, cleanup_policy="compact", delete_retention_ms=1)
    raw(here, topic).produce([good(0), with_dropped_column(1), good(2)])
    Operator(there).approve(topic)
    job = Admin(here).finish(Admin(here).post("replays", 202, select={"topic": topic}))
    [left] = job["progress"]["left"]
    assert (left["cause"], left["actions"]) == ("expired", ["discard", "repair", "force"])
    assert ("verify --repair" in left["way_on"], job["outdated"]) == (True, None)

    here.crash_and_restart()
    for admin in map(Admin, pair):
        assert admin.get(f"jobs/{job['id']}") == job
        assert admin.get("jobs", topic=topic)["jobs"] == [job]
        assert admin.get("jobs", topic="another")["jobs"] == []

    admin = Admin(there)
    forced = admin.finish(admin.post("replays", 202, select={"id": left["ids"][0]}, force=True))
    assert (forced["progress"]["replayed"], forced["outdated"]) == (1, None)
    assert admin.get(f"jobs/{job['id']}")["outdated"] == "later-job"
    raw(there, topic).produce([bad(3)])
    wait_for(
        "the result to be outdated",
        lambda: admin.get(f"jobs/{forced['id']}")["outdated"] == "new-dead-letters",
    )

    Operator(there).run("dead-letters", "discard", "--all", "--why", "bad")
    newest = wait_for("the command's job", lambda: admin.get("jobs", commands=True)["jobs"][0])
    assert (newest["from_command"], newest["why"], newest["topics"]) == (True, "bad", [topic])
    assert len(admin.get("jobs")["jobs"]) == 2


def test_another_sidecar_can_cancel_a_job_and_tells_of_one_that_was_killed(relay, pair, topic, raw):
    here, there = pair
    admin, other = Admin(here), Admin(there)
    raw(there, topic).produce([good(0), *map(with_dropped_column, range(1, 300))])
    Operator(there).approve(topic)
    job = admin.post("replays", 202, select={}, rate=1)
    assert other.post(f"jobs/{job['id']}/cancel")["state"] == "running"
    assert other.finish(job)["state"] == "cancelled"
    assert "cancelled by ada" in other.get("audit", limit=1)["entries"][0]["what"]

    with relay.fault(topic, Spoil.HOLD) as fault:
        job = admin.post("replays", 202, select={})
        fault.wait_until_hit()
        here.process.kill()
    job = other.finish(job)
    assert (job["state"], "start it again" in job["error"]) == ("interrupted", True)
    assert other.get("audit", limit=1)["entries"][0]["state"] == "interrupted"
