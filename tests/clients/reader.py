"""Reads headgate's chunks and claim checks without headgate, by docs/reference/formats.md.

Records are `(key, value, headers)`. This reader keeps unfinished groups for ever; one that runs for
long should drop the oldest.
"""

import hashlib
import uuid
from collections.abc import Callable, Iterable, Iterator

Headers = list[tuple[str, bytes | None]]
Record = tuple[bytes | None, bytes | None, Headers]

CHUNK, CLAIM = "headgate.chunk.", "headgate.claim."


def whole(topic: str, stored: Iterable[Record], fetch: Callable[[str], bytes]) -> Iterator[Record]:
    """Turns one partition's stored records into the originals. `fetch` reads an object by name."""
    groups: dict[str, dict[int, bytes]] = {}
    for record in stored:
        if chunk := _labels(record, CHUNK):
            index, count = int(chunk["index"]), int(chunk["count"])
            groups.setdefault(chunk["group"], {}).setdefault(index, record[1] or b"")
            if index == count - 1:
                parts = groups.pop(chunk["group"])
                yield _restore(record, CHUNK, b"".join(parts.get(it, b"") for it in range(count)))
        elif claim := _labels(record, CLAIM):
            if claim["topic"] != topic:
                raise ValueError("the pointer was written for another topic")
            yield _restore(record, CLAIM, fetch(f"{topic}/{uuid.UUID(claim['id'])}"))
        else:
            yield record


def _labels(record: Record, prefix: str) -> dict[str, str]:
    own = [(name, value) for name, value in record[2] if name.startswith(prefix)]
    labels = {name.removeprefix(prefix): (value or b"").decode() for name, value in own}
    if labels and int(labels["version"]) > 1:
        raise ValueError("the record is in a newer format")
    return labels


def _restore(record: Record, prefix: str, content: bytes) -> Record:
    labels = _labels(record, prefix)
    found = len(content), hashlib.sha256(content).hexdigest()
    if found != (int(labels["length"]), labels["checksum"]):
        raise ValueError("the content is damaged or incomplete")
    others = [header for header in record[2] if not header[0].startswith(prefix)]
    key, value, headers = _unpack(content) if "layout" in labels else (record[0], content, [])
    return key, value, headers + others


def _unpack(content: bytes) -> Record:
    at = 0

    def varint() -> int:
        nonlocal at
        number = shift = 0
        while True:
            byte, at = content[at], at + 1
            number, shift = number | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return number >> 1 ^ -(number & 1)

    def field() -> bytes | None:
        nonlocal at
        if (length := varint()) < 0:
            return None
        at += length
        return content[at - length : at]

    def name() -> str:
        text = (field() or b"").decode()
        own = text.startswith("headgate.") and not text.startswith("headgate.client.")
        return "headgate.client." + text.removeprefix("headgate.") if own else text

    return field(), field(), [(name(), field()) for _ in range(varint())]
