"""The binary under test is held to every release that tests/release has pinned.

Each release's steps are taken once, and each test then looks at the answers for one promise.
"""

import json
import shutil
from contextlib import closing
from dataclasses import dataclass

import pytest

from harness import operator
from harness.state_topic import compact, grow_until_pruned, kinds
from release import offers, steps
from release.answers import differences, digest
from release.folder import Release, releases
from rig.headgate import Headgate

RUNS = ("writing", "reading")
TOKENS = {
    "HEADGATE_ADMIN_TOKEN": "the-operators-token",
    "HEADGATE_ADMIN_READ_TOKEN": "the-read-only-token",
}


@dataclass
class Outcome:
    faults: dict[str, list[str]]
    offered: set[str]


def hold_to(release, run, kafka, postgres, home, promises=None, once_started=None):
    pinned = [it for it in release.read(run) if promises is None or it["promise"] in promises]
    with steps.runner(release, run, kafka, postgres, home) as runner:
        starts = sum(it["do"] == "start" for it in pinned) if once_started else 0
        answers = runner.take_all(pinned[:starts])
        if once_started:
            once_started(runner.gates)
        answers += runner.take_all(pinned[starts:])
    faults = {step["promise"]: [] for step in pinned}
    for line, (step, answer) in enumerate(zip(pinned, answers, strict=True), 1):
        if "answer" in step and (found := list(differences(step["answer"], answer))):
            said = answer.get("errors", "") if isinstance(answer, dict) else ""
            heading = f"{run}.jsonl:{line}: {step['do']} {step['with']!r:.200}"
            faults[step["promise"]].append("\n    ".join([heading, *found[:10], said]))
    return Outcome(faults, set(offers.of_steps(pinned, answers)))


def promises_of(release, run):
    return list(dict.fromkeys(step["promise"] for step in release.read(run)))


def cases(run):
    return [
        pytest.param(release, promise, id=f"{release.name}: {promise}")
        for release in releases()
        for promise in promises_of(release, run)
    ]


@pytest.fixture(scope="module")
def outcome(kafka, postgres, tmp_path_factory):
    taken = {}

    def of(release, run):
        if (release, run) not in taken:
            taken[release, run] = None
            taken[release, run] = hold_to(
                release, run, kafka, postgres, tmp_path_factory.mktemp(run)
            )
        assert taken[release, run], f"the {run} steps could not be taken; see the first failure"
        return taken[release, run]

    return of


@pytest.mark.parametrize(("release", "promise"), cases("reading"))
def test_what_a_release_stored_still_opens(outcome, release, promise):
    if faults := outcome(release, "reading").faults[promise]:
        pytest.fail("\n".join(faults), pytrace=False)


@pytest.mark.parametrize(("release", "promise"), cases("writing"))
def test_what_is_written_today_has_the_released_form(outcome, release, promise):
    if faults := outcome(release, "writing").faults[promise]:
        pytest.fail("\n".join(faults), pytrace=False)


@pytest.mark.parametrize("release", releases(), ids=lambda it: it.name)
def test_all_that_a_release_offered_is_still_offered(outcome, release):
    offered = offers.without_a_broker(release).union(*(outcome(release, it).offered for it in RUNS))
    if gone := sorted(release.offers - offered):
        pytest.fail("no longer offered:\n" + "\n".join(gone), pytrace=False)


@pytest.mark.quick
@pytest.mark.parametrize("release", releases(), ids=lambda it: it.name)
def test_a_releases_commands_flags_and_policy_keys_are_still_offered(release):
    """The part of the test above that needs no server."""
    kinds = ("command ", "argument ", "flag ", "config-key ", "policy-key ")
    pinned = {line for line in release.offers if line.startswith(kinds)}
    assert pinned
    assert sorted(pinned - offers.without_a_broker(release)) == []


def restart(gate):
    gate.process.kill()
    gate.launch(TOKENS)
    gate.wait_until_ready()


@pytest.mark.parametrize("release", releases(), ids=lambda it: it.name)
def test_an_upgraded_pipeline_gives_the_same_answers_once_only_a_snapshot_is_left(
    kafka, postgres, tmp_path, release
):
    def prune(gates):
        for name, gate in gates.items():
            topic = f"pinned-{name}.state"
            grow_until_pruned(kafka, topic, gate)
            compact(kafka, topic)
            assert kinds(kafka, topic)["baseline"] == 0
            restart(gate)

    faults = hold_to(release, "reading", kafka, postgres, tmp_path, once_started=prune).faults
    assert [it for found in faults.values() for it in found] == []


@pytest.mark.parametrize("release", releases(), ids=lambda it: it.name)
def test_a_backup_from_before_the_upgrade_restores_what_the_release_stored(
    kafka, postgres, tmp_path, release
):
    """The manual's first step is an export by the new binary, while only old sidecars have run."""
    topics = release.read("topics")
    shown = [it for it in promises_of(release, "reading") if "shown" in it or "starts" in it]
    with steps.runner(release, "reading", kafka, postgres, tmp_path) as runner:
        for topic in (it["name"] for it in topics if it["name"].endswith(".state")):
            with closing(Headgate(tmp_path / topic, kafka.bootstrap, state_topic=topic)) as unused:
                (file := unused.home / "state.json").write_text(
                    operator.run(unused, "state", "export")
                )
                kafka.delete_topic(topic)
                operator.run(unused, "state", "import", str(file))
        pinned = [it for it in release.read("reading") if it["promise"] in shown]
        answers = zip(pinned, runner.take_all(pinned), strict=True)
    found = [
        (step["with"], fault)
        for step, answer in answers
        if "answer" in step and "audit" not in step["with"].get("path", "")
        for fault in differences(step["answer"], answer)
    ]
    assert found == []


def test_a_release_whose_records_are_lost_does_not_pass(kafka, postgres, tmp_path):
    """A binary that passed over the stored policies would answer as this one does without them."""
    release = Release(shutil.copytree(releases()[0].path, tmp_path / "release"))
    state = release.read("topics/pinned-main.state")
    for line in state:
        if line.get("key", "").startswith("policy/"):
            line.update(key="lost", value="lost")
    release.write("topics/pinned-main.state", state)
    promises = ["it starts on the released state", "stored policies and the audit trail are shown"]
    faults = hold_to(release, "reading", kafka, postgres, tmp_path, promises).faults
    assert faults[promises[0]] == []
    assert any(".json.source was 'stored' and is 'file'" in it for it in faults[promises[1]])


PINNED = {"count": 1, "at": "<time>", "key": "a/<uuid>", "left": [{"why": "<text>"}]}
SAME = json.loads(
    '{"count": 1, "at": "2026-03-01T12:00:00Z", "left": [{"why": "reworded"}],'
    ' "key": "a/00000000-0000-4000-8000-000000000001"}'
)


@pytest.mark.quick
def test_an_answer_may_gain_fields_and_be_reworded():
    assert list(differences(PINNED, SAME | {"new": 1})) == []
    assert list(differences(digest("long"), "long")) == []


@pytest.mark.parametrize(
    "change",
    [
        {"count": 2},
        {"count": "1"},
        {"count": True},
        {"count": None},
        {"at": 1772366400000},
        {"at": "2026-03-01"},
        {"key": "b/00000000-0000-4000-8000-000000000001"},
        {"left": []},
        {"left": [{"why": ""}] * 2},
        {"left": [{"reason": "renamed"}]},
        {"left": [{"why": None}]},
    ],
    ids=json.dumps,
)
@pytest.mark.quick
def test_an_answer_may_not_change_a_value_a_type_or_a_name(change):
    assert len(list(differences(PINNED, SAME | change))) == 1
