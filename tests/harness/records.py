"""Kafka records, and the two formats that headgate stores: chunks and dead letters.

The readers here follow the documented formats and share no code with headgate.
"""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from kio.records.readers import read_signed_compact_string_as_bytes_nullable
from kio.serial.readers import read_signed_varint

Headers = tuple[tuple[str, bytes | None], ...]

# Recent enough for a broker's retention, and old enough to differ from a timestamp made afresh.
RECENTLY_MS = int(time.time() - 600) * 1000

_CHUNK = "headgate.chunk."


@dataclass(frozen=True, repr=False)
class Record:
    """Records are equal when all that a producer chose is equal."""

    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    timestamp: int = RECENTLY_MS
    partition: int = 0
    offset: int = field(default=-1, compare=False)

    def header(self, name: str) -> str:
        """The text of a header that must appear exactly once."""
        values = [value for key, value in self.headers if key == name]
        assert len(values) == 1, f"{len(values)} `{name}` headers on {self}"
        return (values[0] or b"").decode()

    @property
    def is_chunk(self) -> bool:
        return any(key.startswith(_CHUNK) for key, _ in self.headers)

    def __repr__(self) -> str:
        headers = [(key, _brief(value)) for key, value in self.headers]
        place = f"{self.partition}@{self.offset}"
        return f"<{_brief(self.key)} {_brief(self.value)} {headers} {self.timestamp} {place}>"


def _brief(data: bytes | None) -> str:
    return repr(data) if data is None or len(data) <= 60 else f"{len(data)}B..{data[-30:]!r}"


def first_copies(records: Iterable[Record]) -> list[Record]:
    return list(dict.fromkeys(records))


def join_chunks(stored: Iterable[Record]) -> list[Record]:
    """Puts each finished group's record in its last chunk's place, and drops unfinished groups."""
    groups: dict[str, list[Record]] = defaultdict(list)
    whole = []
    for record in stored:
        if not record.is_chunk:
            whole.append(record)
            continue
        group = groups[record.header(_CHUNK + "group")]
        assert record.header(_CHUNK + "version") == "1"
        index = int(record.header(_CHUNK + "index"))
        if index < len(group):
            assert record.value == group[index].value, f"{record} differs from its first copy"
            continue
        assert index == len(group), f"{record} is out of order"
        group.append(record)
        if len(group) == int(record.header(_CHUNK + "count")):
            whole.append(_join(group))
    return whole


def _join(chunks: list[Record]) -> Record:
    last = chunks[-1]
    body = b"".join(chunk.value or b"" for chunk in chunks)
    assert len(body) == int(last.header(_CHUNK + "length"))
    assert hashlib.sha256(body).hexdigest() == last.header(_CHUNK + "checksum")
    shells = {
        replace(
            chunk, value=None, headers=_without(_CHUNK, chunk.headers), timestamp=last.timestamp
        )
        for chunk in chunks
    }
    assert len(shells) == 1, "chunks of one group differ in key, headers or partition"
    shell = replace(shells.pop(), offset=last.offset)
    if (_CHUNK + "layout", b"record") in last.headers:
        return _unpack(body, shell)
    return replace(shell, value=body)


def _unpack(body: bytes, shell: Record) -> Record:
    at = 0

    def sized() -> bytes | None:
        nonlocal at
        data, size = read_signed_compact_string_as_bytes_nullable(body, at)
        at += size
        return data

    key, value = sized(), sized()
    count, size = read_signed_varint(body, at)
    at += size
    headers = tuple(((sized() or b"").decode(), sized()) for _ in range(count))
    assert at == len(body)
    return replace(shell, key=key, value=value, headers=headers + shell.headers)


def _without(prefix: str, headers: Headers) -> Headers:
    return tuple(header for header in headers if not header[0].startswith(prefix))


@dataclass(frozen=True)
class DeadLetter:
    stored: Record

    def __getitem__(self, name: str) -> str:
        return self.stored.header(f"headgate.{name}")

    @property
    def original(self) -> Record:
        """The record as its producer sent it."""
        return replace(
            self.stored,
            headers=_without("headgate.", self.stored.headers),
            timestamp=int(self["timestamp"]),
            partition=int(self["partition"]),
        )


def originals(letters: Iterable[DeadLetter]) -> list[Record]:
    return [letter.original for letter in letters]
