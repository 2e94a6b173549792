"""All that the checker is told: what producers sent and heard, and what the topics hold."""

import enum
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from harness.records import DeadLetter, Record, join_chunks

# The header that tells each record of a campaign from every other.
SERIAL = "serial"


class Quality(enum.Enum):
    GOOD = "passes every policy"
    HELD = "has dropped a column, and passes once that is approved"
    ADAPTED = "has dropped nullable columns, which its topic's policy fills with nulls"
    BAD = "does not fit its own schema"


class Outcome(enum.Enum):
    ACKNOWLEDGED = "flushed with no error, and committed if in a transaction"
    ABORTED = "in a transaction that was never asked to commit"
    IN_DOUBT = "in a transaction whose commit failed"
    FAILED = "outside any transaction, and the client reported an error"


@dataclass(frozen=True)
class Span:
    """In seconds of the monotonic clock."""

    start: float
    end: float

    def overlaps(self, other: "Span") -> bool:
        return self.start <= other.end and other.start <= self.end


@dataclass(frozen=True)
class Sent:
    topic: str
    record: Record
    quality: Quality
    # Which of its topic's changes a held record is of.
    change: int = 0
    # The row that consumers must get of an adapted one, as JSON.
    adapted_row: str = ""


@dataclass(frozen=True)
class Burst:
    """Records that one producer sent and then waited for, as one transaction if it uses them."""

    producer: str
    mode: str
    sent: tuple[Sent, ...]
    span: Span
    outcome: Outcome
    error: str = ""
    sidecar: int = 0


@dataclass(frozen=True)
class Restart:
    """`span` lasts from the signal until the process is gone."""

    sidecar: int
    span: Span
    is_kill: bool


@dataclass
class Evidence:
    # Each producer's are in the order that it sent them.
    bursts: list[Burst] = field(default_factory=list)
    restarts: list[Restart] = field(default_factory=list)
    # When the first release of each topic's changes began.
    releases: dict[tuple[str, int], float] = field(default_factory=dict)
    # When each topic's policy may have been `observe`.
    lenient: list[tuple[str, Span]] = field(default_factory=list)
    # Each topic's committed records once the producers have stopped, by partition and offset.
    # Those that a release has replayed are left out.
    topics: dict[str, list[Record]] = field(default_factory=dict)
    letters: list[DeadLetter] = field(default_factory=list)
    # The topics again, after approval and replay.
    replayed: dict[str, list[Record]] = field(default_factory=dict)


def whole_records(stored: Iterable[Record]) -> list[Record]:
    """Joins chunks by docs/reference/formats.md: one may come twice, and a group may never end."""
    groups: dict[str, dict[int, Record]] = defaultdict(dict)
    whole = []
    for record in stored:
        if not record.is_chunk:
            whole.append(record)
            continue
        name, index, count = (
            record.header(f"headgate.chunk.{label}") for label in ("group", "index", "count")
        )
        groups[name].setdefault(int(index), record)
        if int(index) + 1 == int(count) == len(groups[name]):
            whole += join_chunks(chunk for _, chunk in sorted(groups.pop(name).items()))
    return whole
