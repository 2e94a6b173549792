"""The rig's commands. `up` leaves a supervisor behind that owns every part until `down`."""

import argparse
import os
import shutil
import signal
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from rig import downloads, mysql, setup
from rig.connect import THROUGH_HEADGATE, Connect, Database
from rig.headgate import Headgate
from rig.kafka import Kafka
from rig.postgres import Postgres
from rig.process import Process, wait_for


class Playground:
    """The directory of a running rig. Its supervisor holds the lock for as long as it lives."""

    def __init__(self, home: Path) -> None:
        self._home = home.resolve()
        self._home.mkdir(parents=True, exist_ok=True)
        self._parts = self._home / "parts"
        self._addresses = self._parts / "addresses"
        self._pid = self._parts / "pid"
        self._lock = FileLock(self._home / "lock")

    def up(self, arguments: list[str]) -> None:
        if self._is_up():
            raise SystemExit("rig: already up; `tests/rig/run down` stops it")
        shutil.rmtree(self._parts, ignore_errors=True)
        self._parts.mkdir()
        supervisor = Process(
            [sys.executable, "-m", "rig", *arguments, "--foreground"],
            self._parts / "supervisor.log",
            start_new_session=True,
        )
        try:
            # Each part's own wait has a deadline, which ends the supervisor.
            wait_for("the rig", lambda: self._addresses.exists() or not supervisor.running, 1800)
        except BaseException:
            supervisor.stop()
            raise
        if not supervisor.running:
            raise SystemExit(supervisor.log.read_text())
        print(self._addresses.read_text(), end="")

    def down(self) -> None:
        if self._is_up():
            os.kill(int(self._pid.read_text()), signal.SIGTERM)
            wait_for("the rig to stop", lambda: not self._is_up())

    def supervise(self, brokers: int, kafka_only: bool, database: str) -> None:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        with self._lock.acquire(timeout=5), ExitStack() as parts:
            self._pid.write_text(str(os.getpid()))
            kafka = parts.enter_context(closing(Kafka(self._parts / "kafka", brokers)))
            addresses = {"kafka": ",".join(broker.address for broker in kafka.brokers.values())}
            if not kafka_only:
                addresses |= self._start_pipeline(parts, kafka, database)
            addresses["logs"] = str(self._parts)
            draft = self._addresses.with_suffix(".draft")
            draft.write_text("".join(f"{name:10}{at}\n" for name, at in addresses.items()))
            draft.rename(self._addresses)
            signal.pause()

    def _start_pipeline(self, parts: ExitStack, kafka: Kafka, kind: str) -> dict[str, str]:
        headgate = parts.enter_context(closing(Headgate(self._parts / "headgate", kafka.bootstrap)))
        headgate.start()
        home = self._parts / kind
        database: Database = (
            Postgres(home) if kind == "postgres" else mysql.Mysql(home, mariadb=kind == "mariadb")
        )
        parts.callback(database.close)
        database.create_shop("shop")
        connect = parts.enter_context(closing(Connect(self._parts / "connect", headgate.bootstrap)))
        connect.capture(database, "shop", THROUGH_HEADGATE)
        # A topic exists only once the snapshot has reached its table.
        topics = [database.topic("shop", table) for table in ("customers", "orders")]
        forwarded = partial(headgate.metric, "headgate_records_total", verdict="forwarded")
        wait_for("the snapshot", lambda: all(forwarded(topic=topic) for topic in topics))
        return {
            "headgate": headgate.bootstrap,
            "admin": headgate.admin_url,
            kind: database.url("shop"),
            "connect": connect.url,
            "topics": " ".join([*topics, headgate.dead_letter_topic]),
        }

    def _is_up(self) -> bool:
        try:
            with self._lock.acquire(blocking=False):
                return False
        except Timeout:
            return True


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/rig/run")
    commands = parser.add_subparsers(dest="command", required=True)
    prepare = commands.add_parser("setup", help="download and build the parts that tests need")
    prepare.add_argument("tier", nargs="?", choices=("quick", "all"), default="all")
    up = commands.add_parser("up", help="start a database, Debezium, headgate and Kafka")
    up.add_argument("--database", choices=("postgres", "mysql", "mariadb"), default="postgres")
    up.add_argument("--kafka-only", action="store_true", help="start nothing but the brokers")
    up.add_argument("--brokers", type=int, choices=(1, 3), default=1)
    up.add_argument("--foreground", action="store_true", help=argparse.SUPPRESS)
    down = commands.add_parser("down", help="stop what `up` started")
    for command in (up, down):
        command.add_argument(
            "--dir",
            type=Path,
            default=downloads.CHECKOUT / "target/rig/up",
            help="where data and logs go (default: target/rig/up)",
        )
    run = commands.add_parser("exec", help="run a command in the rig's Python environment")
    run.add_argument("words", nargs=argparse.REMAINDER)

    options = parser.parse_args()
    if options.command == "setup":
        setup.quick() if options.tier == "quick" else setup.everything()
    elif options.command == "exec":
        os.execvp(options.words[0], options.words)
    elif options.command == "down":
        Playground(options.dir).down()
    elif options.foreground:
        Playground(options.dir).supervise(options.brokers, options.kafka_only, options.database)
    else:
        # A first download can outlast the wait for the part that needs it.
        downloads.kafka_class_path()
        if not options.kafka_only:
            downloads.connect_plugins()
        Playground(options.dir).up(sys.argv[1:])


if __name__ == "__main__":
    main()
