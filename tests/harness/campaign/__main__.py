"""Runs one fault campaign, prints its figures, and exits with 1 if a promise was broken."""

import argparse
import logging
import pickle
import shutil
import signal
import tempfile
import time
from pathlib import Path

from harness.campaign.run import run
from rig import clients

# The two others are old releases, with faults of their own.
_CLIENTS = [name for name in clients.ALL if name not in ("sarama-1.46", "kafka-python-2.0")]


class _Monotonic(logging.Formatter):
    """Adds the clock that breaches are told in to the one that the parts' logs use."""

    def format(self, record: logging.LogRecord) -> str:
        return f"{self.formatTime(record)} {time.monotonic():.2f} {record.getMessage()}"


def main() -> int:
    parser = argparse.ArgumentParser("python -m harness.campaign", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="fixes the faults and the records")
    parser.add_argument("--faults", type=int, default=17, help="every 17 have each kind once")
    parser.add_argument("--clients", nargs="+", choices=clients.ALL, default=_CLIENTS)
    parser.add_argument("--delay-ms", type=float, default=0, help="before each request to a broker")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes")
    arguments = parser.parse_args()
    # Ends the run as Ctrl-C does, so that its servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    handler = logging.StreamHandler()
    handler.setFormatter(_Monotonic())
    log = logging.getLogger("harness.campaign")
    log.addHandler(handler)
    log.setLevel(logging.INFO)

    home = Path(tempfile.mkdtemp(prefix=f"campaign-{arguments.seed}-"))
    log.info("logs and data are in %s, and stay there if the run fails", home)
    report = run(
        home, arguments.seed, arguments.faults, arguments.clients, arguments.delay_ms / 1000
    )
    for counts in (report.hits, report.check.figures):
        for name, count in sorted(counts.items()):
            print(f"{count:9,} {name}")
        print()
    for breach in report.check.breaches:
        print(breach)
    print(f"seed {arguments.seed}: {len(report.check.breaches)} broken promises")
    if report.check.breaches:
        (home / "evidence.pickle").write_bytes(pickle.dumps(report.evidence))
        return 1
    if not arguments.keep:
        shutil.rmtree(home)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
