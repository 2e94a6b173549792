"""Measures `headgate verify` beside only reading its table and its topic once.

Linux only, since peak memory is read from /proc. docs/performance.md has the method.
"""

import argparse
import re
import shutil
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from harness.admin import Admin
from harness.operator import Operator, finish
from rig.connect import Connect, Database
from rig.headgate import Headgate
from rig.mysql import Mysql
from rig.postgres import Postgres
from scenarios.figures import Row, compare, duration, mebibytes, table
from scenarios.snapshot import DATABASE, FORMATS, SEED_ROWS, Snapshot
from scenarios.stage import Stage, staged

MAX_MIB = 256
MAX_TIMES_READING = 2
# "In step with size": a row of the largest table costs at most this many rows of the smallest.
MAX_GROWTH = 1.25
# The rig's own settings suit small tables.
MYSQL_SETTINGS = ("--innodb-redo-log-capacity=1G", "--innodb-buffer-pool-size=4G")


class Round(NamedTuple):
    verify_s: float
    peak_mib: float
    table_s: float
    topic_s: float


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run verify", description=__doc__)
    add = parser.add_argument
    add("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000], help="the table's sizes")
    add("--database", choices=("postgres", "mysql"), default="postgres")
    add("--format", choices=FORMATS, default="avro")
    add("--rounds", type=int, default=3, help="how often each size is measured (default: 3)")
    options = parser.parse_args()
    if any(rows <= 0 or rows % SEED_ROWS for rows in options.rows):
        parser.error(f"--rows takes multiples of {SEED_ROWS}")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    for program in ("kcat", *(["mysql"] if options.database == "mysql" else [])):
        if not shutil.which(program):
            parser.error(f"the program `{program}` must be on the PATH")
    return options


def timed(work: Callable[[], None]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def run_verify(gate: Headgate, arguments: Sequence[str]) -> tuple[float, float]:
    """Seconds, and peak resident MiB. It fails unless the command finds the topic equal."""
    started, peak_kib = time.monotonic(), 0
    command = Operator(gate).start("verify", *arguments)
    try:
        # The peak in a child's rusage would be at least that of the process that forked it.
        while command.poll() is None:
            found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{command.pid}/status").read_text())
            peak_kib = int(found[1]) if found else peak_kib
            time.sleep(0.02)
    finally:
        command.kill()
    seconds = time.monotonic() - started
    finish(command)
    return seconds, peak_kib / 1024


def one_round(gate: Headgate, snapshot: Snapshot, arguments: Sequence[str]) -> Round:
    table_s, topic_s = timed(snapshot.read_table), timed(snapshot.read_topic)
    measured = Round(*run_verify(gate, arguments), table_s, topic_s)
    recorded = Admin(gate).get(f"topics/{snapshot.topic}")["verification"]["result"]
    counts = [recorded[it] for it in ("table_rows", "topic_rows", "unsettled", "excluded_columns")]
    assert counts == [snapshot.rows, snapshot.rows, 0, 0], recorded
    print(f"{snapshot.rows:,} rows: {measured}", file=sys.stderr)
    return measured


def rows_of(size: int, rounds: Sequence[Round]) -> Iterator[Row]:
    ours, reading = [it.verify_s for it in rounds], [it.table_s + it.topic_s for it in rounds]
    yield compare(f"Time for {size:,} rows", ours, reading, duration, at_most=MAX_TIMES_READING)
    yield Row("Of that, the table", "", duration(statistics.median(it.table_s for it in rounds)))
    yield Row("Of that, the topic", "", duration(statistics.median(it.topic_s for it in rounds)))
    peak = max(it.peak_mib for it in rounds)
    yield Row(f"Peak memory for {size:,} rows", mebibytes(peak), figure=peak, at_most=MAX_MIB)


def verify(stage: Stage, options: argparse.Namespace) -> Iterator[Row]:
    home, sizes = stage.home / options.database, sorted(set(options.rows))
    server: Database = (
        Postgres(home) if options.database == "postgres" else Mysql(home, MYSQL_SETTINGS)
    )
    with (
        closing(server),
        stage.case() as case,
        closing(Connect(stage.home / "connect", stage.kafka.bootstrap)) as connect,
    ):
        gate = case.sidecar()
        snapshot = Snapshot(stage.kafka, gate, connect, server, options.format)
        arguments = [f"--{options.database}={server.url(DATABASE)}", f"--topic={snapshot.topic}"]
        arguments.append(f"--connect={connect.url}")
        row_s = []
        for size in sizes:
            started = time.monotonic()
            snapshot.grow(size)
            print(f"{size:,} rows: filled in {time.monotonic() - started:.0f} s", file=sys.stderr)
            # This warms the caches, so that neither side pays for that.
            snapshot.read_table()
            snapshot.read_topic()
            rounds = [one_round(gate, snapshot, arguments) for _ in range(options.rounds)]
            yield from rows_of(size, rounds)
            row_s.append([it.verify_s / size for it in rounds])
    if len(sizes) > 1:
        measure = f"Time for a row of {sizes[-1]:,}, beside verify's for a row of {sizes[0]:,}"
        yield compare(measure, row_s[-1], row_s[0], duration, at_most=MAX_GROWTH)


def main() -> None:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with staged(quick=False) as stage:
        print(table("Only reading", verify(stage, options)))


if __name__ == "__main__":
    main()
