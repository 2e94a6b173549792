"""Any sidecar's admin tells of every sidecar: its health, its counts, and its policy files."""

from contextlib import ExitStack

import pytest

from harness import wire
from harness.admin import Admin
from harness.events import bad, good
from rig.process import wait_for


@pytest.fixture
def pair(kafka, new_gate):
    first = new_gate(kafka, {})
    topics = {"state_topic": first.state_topic, "dead_letter_topic": first.dead_letter_topic}
    return first, new_gate(kafka, {}, max_connections=3, **topics)


def entry(admin, gate):
    listed = admin.get("sidecars")["sidecars"]
    return next((it for it in listed if it["name"].endswith(f":{gate.port}")), None)


def keys(kafka, gate, kind):
    return [it.key for it in kafka.stored(gate.state_topic) if it.key.startswith(kind)]


def test_another_sidecars_health_is_never_older_than_the_look(pair):
    admin, other = Admin(pair[0]), pair[1]

    def becomes(health):
        return wait_for(health, lambda: (it := entry(admin, other))["health"] == health and it)

    with other.process.paused():
        assert entry(admin, other)["health"] == "not-answering"
    assert becomes("ready")["settings"]["version"]
    with ExitStack() as connections:
        for _ in range(3):
            connections.enter_context(wire.Connection(other.bootstrap)).brokers()
        assert "--max-connections" in becomes("not-ready")["not_ready"]
    becomes("ready")
    other.process.kill()
    becomes("not-answering")
    assert entry(admin, pair[0])["health"] == "ready"
    other.start()
    becomes("ready")
    other.process.stop()
    wait_for("it to leave the list", lambda: entry(admin, other) is None)


def test_counts_are_the_pipelines_and_are_written_only_for_someone_who_looks(
    kafka, pair, topic, raw
):
    first, second = pair
    raw(first, topic).produce([good(1), good(2)])
    producer = raw(second, topic)
    producer.produce([good(3), good(4), good(5), bad(6)])
    assert not keys(kafka, first, b"traffic/")

    for admin in map(Admin, pair):
        wait_for("both counts", lambda it=admin: it.get("sidecars")["counts"]["delivered"] == 5)
        assert [entry(admin, it)["counts"]["delivered"] for it in pair] == [2, 3]
        for it in (admin.get("sidecars"), admin.get(f"topics/{topic}")):
            assert (it["counts"]["delivered"], it["counts"]["dead_lettered"]) == (5, 1)
            assert (sum(it["rates"]["delivered"]), sum(it["rates"]["refused"])) == (5, 1)
    assert len(keys(kafka, first, b"traffic/")) == 2

    second.process.stop()
    wait_for("its counts to be removed", lambda: len(keys(kafka, first, b"traffic/")) == 3)
    asked = keys(kafka, first, b"heartbeat-request/")
    assert Admin(first).get("sidecars")["counts"]["delivered"] == 2
    assert keys(kafka, first, b"heartbeat-request/") == asked


def test_a_refused_policy_file_is_shown_at_its_line_through_any_sidecar(pair):
    admin, file = Admin(pair[0]), pair[1].policies / "tests.toml"

    def refused(text, cause):
        def shown():
            return [it for it in entry(admin, pair[1])["policy_mistakes"] if cause in it["message"]]

        file.write_bytes(b'topics = ["test-*"]\n' + text)
        [mistake] = wait_for(cause, shown)
        return mistake["file"], mistake["line"], mistake["line_text"]

    assert refused(b'\nmode = "blok"', "`block`") == ("tests.toml", 3, 'mode = "blok"')
    assert not entry(admin, pair[0])["policy_mistakes"]
    assert refused(b'oversize = "claim-check"', "--store")[:2] == ("tests.toml", 2)
    assert refused(b'notify = "https://hooks.example/a"', "`notify`") == ("tests.toml", 2, None)
    assert refused(b"# \xe9", "tests.toml is not UTF-8") == (None, None, None)
    file.write_text('topics = ["test-*"]')
    wait_for("the mistake to go", lambda: not entry(admin, pair[1])["policy_mistakes"])


def test_an_edit_of_a_policy_file_is_one_audit_line_whoever_sees_it_and_whenever(pair):
    admin = Admin(pair[0])

    def lines(count):
        def written():
            entries = admin.get("audit")["entries"]
            return len(entries) >= count and entries

        found = wait_for(f"{count} lines", written)
        return [(it["action"], it["policy"], it["what"]) for it in reversed(found)]

    def edit(name="tests", **policy):
        for gate in pair:
            gate.write_policy(name, {"topics": [f"{name[:4]}-*"], **policy})

    def agreed():
        for gate in pair:
            gate.reload_policies()
        wait_for("them to agree", lambda: not admin.get("sidecars")["differences"])

    edit(mode="observe")
    agreed()
    lines(1)
    for gate in pair:
        gate.process.stop()
    edit(mode="block")
    for gate in pair:
        gate.launch()
    for gate in pair:
        gate.wait_until_ready()
    lines(2)
    pair[1].crash_and_restart()
    edit(mode="observe")
    agreed()
    lines(3)
    edit("more")
    agreed()
    lines(4)
    for gate in pair:
        (gate.policies / "more.toml").unlink()
    assert lines(5) == [
        ("policy-file-edited", "tests", '`mode` was set to "observe"'),
        ("policy-file-edited", "tests", '`mode` changed from "observe" to "block"'),
        ("policy-file-edited", "tests", '`mode` changed from "block" to "observe"'),
        ("policy-file-added", "more", '`topics` was set to ["more-*"]'),
        ("policy-file-removed", "more", '`topics` was removed, and was ["more-*"]'),
    ]
