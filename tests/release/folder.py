"""The files of one pinned release. README.md says what each holds."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.records import Record

HOME = Path(__file__).parent

Json = dict[str, Any]


@dataclass(frozen=True)
class Release:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def offers(self) -> set[str]:
        return set((self.path / "offers.txt").read_text().splitlines())

    def read(self, name: str) -> list[Json]:
        return [
            json.loads(line) for line in (self.path / f"{name}.jsonl").read_bytes().splitlines()
        ]

    def write(self, name: str, lines: Iterable[Json]) -> None:
        file = self.path / f"{name}.jsonl"
        file.parent.mkdir(exist_ok=True)
        file.write_text("".join(json.dumps(it, separators=(",", ":")) + "\n" for it in lines))


def releases() -> list[Release]:
    return [Release(file.parent) for file in sorted(HOME.glob("*/offers.txt"))]


def spell(data: bytes | None) -> Any:
    """Bytes in JSON: null, text, or `{"base64": ...}`."""
    if data is None:
        return None
    text = data.decode(errors="replace")
    is_text = text.encode() == data and text.isprintable()
    return text if is_text else {"base64": b64encode(data).decode()}


def unspell(spelled: Any) -> bytes | None:
    if isinstance(spelled, dict):
        return b64decode(spelled["base64"])
    return None if spelled is None else str(spelled).encode()


def to_json(record: Record) -> Json:
    place = {"partition": record.partition} | (
        {"offset": record.offset} if record.offset >= 0 else {}
    )
    return place | {
        "timestamp": record.timestamp,
        "key": spell(record.key),
        "value": spell(record.value),
        "headers": [[name, spell(value)] for name, value in record.headers],
    }


def from_json(line: Json) -> Record:
    headers = tuple((name, unspell(value)) for name, value in line["headers"])
    place = line["timestamp"], line["partition"], line.get("offset", -1)
    return Record(unspell(line["key"]), unspell(line["value"]), headers, *place)
