"""headgate's operating commands, run against a sidecar's pipeline, and folds of a topic by key."""

import json
import os
import subprocess
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from harness.records import Record
from rig.headgate import BINARY, Headgate
from rig.process import PATIENCE_S

_SHARED = ("kafka", "registry", "store", "state_topic", "dead_letter_topic")
_SHARED_FLAGS = ("kafka", "registry", "state_topic", "dead_letter_topic")
_PATIENCE_S = 900


class Operator:
    def __init__(self, gate: Headgate, **flags: object) -> None:
        self._gate = gate
        shared = {name: gate.flags[name] for name in _SHARED if name in gate.flags} | flags
        self._environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith("HEADGATE_")},
            **{
                f"HEADGATE_{name.upper()}": str(value)
                for name, value in shared.items()
                if value is not None
            },
            "HEADGATE_POLICIES": str(gate.policies),
            "USER": "ada",
        }

    def start(self, *arguments: object) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [BINARY, *map(str, arguments)],
            env=self._environment,
            cwd=self._gate.home,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments: object, code: int = 0) -> str:
        """What the command prints: its standard output, or its errors if it cannot run."""
        return finish(self.start(*arguments), code)

    def json(self, *arguments: object, code: int = 0) -> Any:
        return json.loads(self.run(*arguments, "--json", code=code))

    def replay(self, *arguments: object, code: int = 0) -> dict[str, Any]:
        """The summary's counts that are not zero, with `left` as a count for each cause."""
        return _counts(self.json("replay", *arguments, code=code))

    def release(self, topic: str, code: int = 0) -> dict[str, Any]:
        """Approves and replays in one step. Returns the same counts as `replay`."""
        answer = self.json("changes", "approve", "--replay", "--topic", topic, code=code)
        return _counts(answer["replay"])

    def waiting(self, *arguments: object) -> int:
        groups = self.json("dead-letters", "list", *arguments)["groups"]
        return sum(group["count"] for group in groups)

    def show(self, *arguments: object) -> list[Any]:
        lines = self.run("dead-letters", "show", "--json", *arguments).splitlines()
        return [json.loads(line) for line in lines]

    def approve(self, topic: str) -> None:
        assert self.json("changes", "approve", "--topic", topic)


def _counts(summary: dict[str, Any]) -> dict[str, Any]:
    causes: Counter[str] = Counter()
    for left in summary["left"]:
        causes[left["cause"]] += left["count"]
    summary["left"] = dict(causes)
    skipped = ("version", "total", "dry_run")
    return {name: value for name, value in summary.items() if value and name not in skipped}


def finish(command: subprocess.Popen[str], code: int = 0) -> str:
    with command:
        try:
            output, errors = command.communicate(timeout=_PATIENCE_S)
        finally:
            command.kill()
    assert command.returncode == code, f"exit {command.returncode}\n{output}{errors}"
    return errors if code == 2 else output


def launch(gate: Headgate, *words: str, **flags: object) -> subprocess.Popen[str]:
    """Starts a command with the flags of `gate`, which need not run. `flag=None` drops one."""
    chosen = {name: gate.flags.get(name) for name in _SHARED_FLAGS} | flags
    options = [f"--{k.replace('_', '-')}={v}" for k, v in chosen.items() if v is not None]
    return subprocess.Popen(
        [BINARY, *words, *options],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={k: v for k, v in os.environ.items() if not k.startswith("HEADGATE_")},
    )


def run(gate: Headgate, *words: str, status: int = 0, **flags: object) -> str:
    """What a command prints: its output if it succeeds, and its errors if it is meant to fail."""
    with launch(gate, *words, **flags) as process:
        output, errors = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == status, output + errors
    return errors if status else output


def changes(gate: Headgate, *words: str, **flags: Any) -> Any:
    return json.loads(run(gate, "changes", *words, "--json", **flags))


def unranked(records: Iterable[Record]) -> list[Record]:
    """Copies as their originals were sent."""
    return [
        replace(it, headers=tuple(h for h in it.headers if not h[0].startswith("headgate.replay.")))
        for it in records
    ]


def fold(records: Iterable[Record]) -> dict[tuple[int, bytes | None], Record]:
    """Each key's last record, which is all that compaction leaves."""
    return {(it.partition, it.key): it for it in unranked(records)}
