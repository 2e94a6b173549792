"""Measures headgate against its goals. docs/performance.md has the method."""

import argparse
import json
import os
import re
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from rig.downloads import CHECKOUT
from scenarios import cost, debezium, distance, flow, plot, release, scale
from scenarios.figures import Row, table
from scenarios.stage import Stage, staged

PAGE = CHECKOUT / "docs/performance.md"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target"))


class Part(NamedTuple):
    run: Callable[[Stage], Iterator[Row]]
    title: str
    beside: str


PARTS = {
    part.run.__name__: part
    for part in (
        Part(cost.judge, "Judging an event, times faster", "Libraries"),
        Part(cost.cpu, "CPU for a produced event", "Relay"),
        Part(cost.fetch, "CPU for a fetched event", "Relay"),
        Part(distance.distance, "Events a second at a distance", "Direct"),
        Part(
            distance.far_record,
            "A large record at a distance, as a share of the direct rate",
            "Direct",
        ),
        Part(distance.distance_floor, "Floors at a distance, with no sidecar", "Direct"),
        Part(flow.latency, "Added produce latency", "Relay"),
        Part(debezium.debezium, "Debezium's events a second", "Beside"),
        Part(flow.violations, "Events a second with violations", "None violating"),
        Part(flow.adapting, "Events a second when all are adapted", "None adapted"),
        Part(cost.kroxylicious, "Beside Kroxylicious", "Kroxylicious"),
        Part(flow.replay, "Replay", "Plain copy"),
        Part(release.release, "Release", "Approve, then replay"),
        Part(scale.topics, "CPU for an event, by topics", "Fewer"),
        Part(scale.first_events, "The first event of each topic", "Direct"),
        Part(scale.connections, "CPU for an event, by connections", "Fewer"),
        Part(scale.startup, "Start-up and idle memory", "Less state"),
        Part(scale.edits, "Start-up after many edits", "Few edits"),
        Part(flow.bystander, "Other connections during a large record", "Beside"),
    )
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    add("--quick", action="store_true", help="try the parts at a scale too small to measure")
    add("--results", type=Path, help="where rows accumulate (default: target/benchmark.json)")
    add("--report", action="store_true", help="run nothing; print and plot the rows so far")
    add("--publish", action="store_true", help="also write the tables and the plot into docs/")
    add("--hold", nargs="*", metavar="FLAG=VALUE", help="keep one load running, for a profiler")
    add("--seconds", type=float, default=60, help="how long --hold lasts")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if options.quick and options.publish:
        parser.error("--quick gives no figure that is fit to publish")
    if not all("=" in flag for flag in options.hold or ()):
        parser.error("--hold takes words such as format=avro codec=lz4 task=fetch")
    return options


def run(name: str, quick: bool) -> list[Row]:
    started, rows = time.monotonic(), []
    with staged(quick) as stage:
        for row in PARTS[name].run(stage):
            print(f"{name}: {' | '.join(filter(None, row.cells()))}", file=sys.stderr)
            rows.append(row)
    print(f"{name}: took {time.monotonic() - started:.0f} s", file=sys.stderr)
    return rows


def report(results: Path, publish: bool) -> None:
    stored = json.loads(results.read_text())
    rows = {
        part: [Row(**it) for it in stored[name]] for name, part in PARTS.items() if name in stored
    }
    tables = "".join(f"\n### {it.title}\n\n{table(it.beside, rows[it])}" for it in rows)
    print(tables)
    picture = PAGE.with_suffix(".png") if publish else results.with_suffix(".png")
    plot.draw({part.title: rows[part] for part in rows}, picture)
    print(f"The rows are in {results}, and the plot in {picture}", file=sys.stderr)
    if publish:
        figures = f"\n![Each figure beside its goal]({picture.name})\n{tables}\n"
        between = r"(?s)(?<=<!-- figures -->\n).*(?=<!-- /figures -->)"
        PAGE.write_text(re.sub(between, lambda _: figures, PAGE.read_text()))


def main() -> int:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    if options.hold is not None:
        flags = dict(flag.replace("_", "-").split("=", 1) for flag in options.hold)
        with staged(options.quick) as stage:
            cost.hold(stage, options.seconds, flags.pop("task", "produce"), flags)
        return 0

    results = options.results or TARGET / f"benchmark{'-quick' * options.quick}.json"
    results.parent.mkdir(parents=True, exist_ok=True)
    stored = json.loads(results.read_text()) if results.exists() else {}
    failed = []
    for name in () if options.report else options.parts or PARTS:
        stored.pop(name, None)
        try:
            stored[name] = [asdict(row) for row in run(name, options.quick)]
        except Exception:
            traceback.print_exc()
            failed.append(name)
        results.write_text(json.dumps(stored, indent=1))
    if stored:
        report(results, options.publish)
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed or not stored else 0


if __name__ == "__main__":
    sys.exit(main())
