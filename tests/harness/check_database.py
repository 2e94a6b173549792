"""Runs `headgate check database`, on databases that a test makes and with baselines from dumps."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rig.connect import Database
from rig.headgate import BINARY
from rig.process import PATIENCE_S

_FAILING = {"held", "not-checked"}


def headgate(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [str(it) for it in (BINARY, *arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env={}, cwd="/", timeout=PATIENCE_S
    )


def _family(server: Database) -> str:
    """The name of its flag, and of a database that it always has."""
    return "postgres" if server.kind == "postgres" else "mysql"


@contextmanager
def empty_database(server: Database, name: str) -> Iterator[Any]:
    """A connection to a new database, which is dropped afterwards."""
    with server.connect(_family(server)) as sql:
        sql.execute(f"CREATE DATABASE {name}")
    try:
        with server.connect(name) as sql:
            yield sql
    finally:
        server.drop(name)


def judge_events(capture: Path, lines: Sequence[str], baselines: Path) -> dict[int, str]:
    """Has the gate judge some lines of a capture. Returns the rule of each that it refuses."""
    dump = baselines.with_suffix(".jsonl")
    dump.write_text("".join(f"{line}\n" for line in lines))
    schemas = capture.with_name(capture.name.replace(".avro.", ".avro-schemas."))
    registry = ["--registry-dump", schemas] if schemas != capture else []
    answer = headgate("check", "events", dump, "--json", "--write-baselines", baselines, *registry)
    assert answer.returncode in (0, 1), answer.stderr
    return {it["line"]: it["rule"] for it in map(json.loads, answer.stdout.splitlines())}


def check(server: Database, name: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    return headgate("check", "database", f"--{_family(server)}", server.url(name), *arguments)


def findings(server: Database, name: str, *arguments: object) -> list[dict[str, Any]]:
    """What the command finds. Its exit code must agree with that."""
    answer = check(server, name, "--json", *arguments)
    found = [json.loads(line) for line in answer.stdout.splitlines()]
    fails = any(it["verdict"] in _FAILING for it in found)
    assert answer.returncode == int(fails), answer.stderr
    return found


def verdicts(found: Sequence[dict[str, Any]]) -> dict[str, str]:
    """The rule that holds each topic, or else its verdict. A new table is under its own name."""
    return {it["topic"] or it["table"]: it["rule"] or it["verdict"] for it in found}
