"""The binary under test is held to every release that tests/release has pinned.

Each release's steps are taken once, and each test then looks at the answers for one promise.
"""

import json
import shutil
from dataclasses import dataclass

import pytest

from release import offers, steps
from release.answers import differences, digest
from release.folder import Release, releases

RUNS = ("writing", "reading")


@dataclass
class Outcome:
    faults: dict[str, list[str]]
    offered: set[str]


def hold_to(release, run, kafka, postgres, home, promises=None):
    pinned = [it for it in release.read(run) if promises is None or it["promise"] in promises]
    with steps.runner(release, run, kafka, postgres, home) as runner:
        answers = runner.take_all(pinned)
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
