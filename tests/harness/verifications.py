"""Results of `verify`, as the state topic holds them."""

import json
import time

from harness.records import Record


def result(
    topic: str, outcome: str, ago_s: float = 0, is_key_range: bool = False, **fields: object
) -> Record:
    """A run that ended `ago_s` seconds ago, at a whole second."""
    finished_ms = int(time.time() - ago_s) * 1000
    counts = ("missing", "extra", "different", "unsettled", "not_compared", "excluded_columns")
    value = {
        "version": 1,
        "optional": True,
        "topic": topic,
        "tables": ["public.orders"],
        "outcome": outcome,
        "started_ms": finished_ms - 5000,
        "finished_ms": finished_ms,
        "table_rows": 1200,
        "topic_rows": 1200,
        **dict.fromkeys(counts, 0),
        "replica_differences": None,
        "is_key_range": is_key_range,
    }
    key = f"verification/{topic}/{'range' if is_key_range else 'whole'}-{outcome}"
    return Record(key.encode(), json.dumps(value | fields).encode())


def finished_s(record: Record) -> float:
    return float(json.loads(record.value or b"")["finished_ms"]) / 1000
