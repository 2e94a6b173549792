"""Debezium's captured events in tests/captures, and the verdict that each must get."""

import csv
import json
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.events import framed
from harness.fake_registry import Registry
from harness.records import RECENTLY_MS, Record
from rig.downloads import TESTS

_HOME = TESTS / "captures"


@dataclass(frozen=True)
class Capture:
    file: str
    event_count: int
    rule_by_line: dict[int, str]

    def events(self, registry: Registry) -> list[tuple[str, Record]]:
        """Registers the file's schemas, and gives its events under the registry's ids."""
        ids = self._register_schemas(registry)
        return read_events(self.file, lambda it: framed(ids[int.from_bytes(it[1:5])], it[5:]))

    def _register_schemas(self, registry: Registry) -> dict[int, int]:
        """Maps the file's own schema ids to the registry's."""
        if not self.file.endswith((".avro.jsonl", ".jsonschema.jsonl")):
            return {}
        return {
            entry["id"]: registry.register(
                entry["subject"],
                json.loads(entry["schema"]),
                schemaType=entry.get("schemaType", "AVRO"),
            )
            for entry in read_schemas(self.file)
        }


def read_schemas(file: str) -> list[dict[str, Any]]:
    return _lines(file.replace(".jsonl", "-schemas.jsonl"))


def read_events(file: str, reframe: Callable[[bytes], bytes] = bytes) -> list[tuple[str, Record]]:
    """Each line's topic and record. A record's timestamp tells its line."""

    def part(event: dict[str, Any], name: str) -> bytes | None:
        if (encoded := event.get(f"{name}_base64")) is not None:
            return reframe(b64decode(encoded))
        return _utf8(event.get(name))

    events = []
    for line, event in enumerate(_lines(file), start=1):
        headers = tuple((key, _utf8(text)) for key, text in (event.get("headers") or {}).items())
        record = Record(part(event, "key"), part(event, "value"), headers, RECENTLY_MS + line)
        events.append((event["topic"], record))
    return events


def line_of(record: Record) -> int:
    return record.timestamp - RECENTLY_MS


def with_verdicts(*suffixes: str) -> list[Capture]:
    tables = [(_HOME / name).read_text() for name in ("verdicts.tsv", "more-verdicts.tsv")]
    rows = [row for it in tables for row in csv.DictReader(it.splitlines(), delimiter="\t")]
    rows = [row for row in rows if row["file"].endswith(suffixes)]
    assert rows, f"no capture ends in {suffixes}"
    return [Capture(row["file"], int(row["events"]), _rules(row["violations"])) for row in rows]


def _rules(violations: str) -> dict[int, str]:
    pairs = (violation.split(":") for violation in violations.split() if violation != "-")
    return {int(line): rule for line, rule in pairs}


def _lines(file: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (_HOME / file).read_bytes().splitlines()]


def _utf8(text: str | None) -> bytes | None:
    return None if text is None else text.encode()
