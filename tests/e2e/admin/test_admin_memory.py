"""What the console asks for all the time costs the sidecar little memory."""

import random
import re
from pathlib import Path

from harness.admin import Admin
from harness.events import KIB, MIB, good, record

LETTER_BYTES = 96 * MIB


def peak_resident_bytes(gate):
    status = Path(f"/proc/{gate.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * KIB


def test_a_dead_letter_larger_than_the_budget_is_counted_without_being_held(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka)
    in_no_format = record(2, b"\xff" + random.Random(2).randbytes(LETTER_BYTES))
    producer = raw(gate, topic)
    producer.produce([good(1)])
    producer.retry(producer.batch([in_no_format]))
    gate.flags["memory_budget"] = "32MiB"
    gate.crash_and_restart()

    admin, before = Admin(gate), peak_resident_bytes(gate)
    gate.process.wait_for(
        "the letter to be counted",
        lambda: [it["waiting_dead_letters"] for it in admin.get("topics")["topics"]] == [1],
    )
    assert peak_resident_bytes(gate) - before < LETTER_BYTES // 2
