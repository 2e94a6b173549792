"""A throwaway PostgreSQL server with logical decoding on."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import psycopg

from rig import downloads
from rig.ports import HOST, Ports
from rig.process import Process

USER = "postgres"


class Postgres:
    kind = "postgres"

    def __init__(self, home: Path) -> None:
        home.mkdir(parents=True)
        self._ports = Ports()
        self.port = self._ports[0]
        # The server refuses to run as root, and the account it gets instead may be unable to enter
        # the checkout, so its data lies in the system's temporary directory.
        self._data = Path(tempfile.mkdtemp(prefix="headgate-postgres-"))
        account: dict[str, Any] = {"cwd": self._data}
        if os.geteuid() == 0:
            shutil.chown(self._data, "nobody")
            account["user"] = "nobody"
        programs = downloads.postgres_bin()
        options = ["--auth=trust", f"--username={USER}", "--encoding=UTF8", "--no-locale"]
        subprocess.run(
            [programs / "initdb", *options, "--no-sync", self._data],
            check=True,
            stdout=subprocess.DEVNULL,
            **account,
        )
        settings = [
            f"--listen_addresses={HOST}",
            f"--port={self.port}",
            "--unix_socket_directories=",
            "--wal_level=logical",
            "--fsync=off",
        ]
        self.process = Process(
            [programs / "postgres", "-D", self._data, *settings], home / "postgres.log", **account
        )
        self.process.wait_for("PostgreSQL accepts connections", self._accepts)

    def url(self, database: str) -> str:
        return f"postgresql://{USER}@{HOST}:{self.port}/{database}"

    def topic(self, database: str, table: str) -> str:
        """Where the connector of `Connect.capture` sends a table's events."""
        return f"{database}.public.{table}"

    def connect(self, database: str) -> psycopg.Connection[Any]:
        return psycopg.connect(self.url(database), autocommit=True)

    def create_shop(self, database: str) -> None:
        """Creates a database that holds the sample tables."""
        with self.connect("postgres") as server:
            server.execute(f"CREATE DATABASE {database}")
        with self.connect(database) as shop:
            shop.execute(Path(__file__).with_name("shop.sql").read_text())

    def drop(self, database: str) -> None:
        """Drops a database and its replication slots, as soon as nothing streams from them."""

        def dropped() -> bool:
            try:
                server.execute(f"DROP DATABASE {database} WITH (FORCE)")
            except psycopg.errors.ObjectInUse:
                return False
            return True

        with self.connect("postgres") as server:
            self.process.wait_for(f"{database} to be let go", dropped)

    def close(self) -> None:
        self.process.stop(signal.SIGQUIT)
        shutil.rmtree(self._data)
        self._ports.release()

    def _accepts(self) -> bool:
        try:
            self.connect("postgres").close()
        except psycopg.OperationalError:
            return False
        return True
