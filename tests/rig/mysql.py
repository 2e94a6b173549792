"""A throwaway MySQL server with a row-based binlog and GTIDs."""

import functools
import getpass
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pymysql
from pymysql.constants import CLIENT
from pymysql.cursors import Cursor

from rig import downloads
from rig.ports import HOST, Ports
from rig.process import Process

USER = "root"
_PACKAGE = "mysql-server=9.6.0"
# The server runs as root only when it is told to.
_ALWAYS = ["--no-defaults", f"--user={getpass.getuser()}"]
_SMALL_FILES = ["--innodb-redo-log-capacity=32M", "--innodb-doublewrite=OFF"]

if TYPE_CHECKING:
    _Connection = pymysql.Connection[Cursor]
else:
    _Connection = pymysql.Connection


class Connection(_Connection):
    """PyMySQL's connection with two methods of psycopg's, so that one test can drive either."""

    def execute(self, statement: str, parameters: Sequence[Any] | None = None) -> Cursor:
        cursor = self.cursor()
        cursor.execute(statement, parameters)
        # In a script, the error of a later statement shows only when its result is read.
        while cursor.nextset():
            pass
        return cursor

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.begin()
        try:
            yield
        except BaseException:
            self.rollback()
            raise
        self.commit()


@functools.cache
def program() -> Path | None:
    """conda-forge's `mysqld`, if micromamba is there to install it."""
    return downloads.from_conda_forge(_PACKAGE, "mysqld")


def empty_data(mysqld: Path) -> Path:
    """A data directory for each server to copy, which is much quicker than initialising one."""

    def initialise(into: Path) -> None:
        options = ["--initialize-insecure", "--log-error-verbosity=1", f"--datadir={into}"]
        subprocess.run([mysqld, *_ALWAYS, *_SMALL_FILES, *options], check=True)
        # It holds the server's UUID, which is part of every GTID.
        (into / "auto.cnf").unlink()

    inputs = " ".join([_PACKAGE, *_SMALL_FILES]).encode()
    return downloads.build_once(downloads.home_of("mysql-data", inputs), initialise)


class Mysql:
    """`settings` are more options for the server, such as `--binlog-row-image=MINIMAL`."""

    kind = "mysql"

    def __init__(self, home: Path, settings: Sequence[str] = ()) -> None:
        mysqld = program()
        if not mysqld:
            raise SystemExit("rig: MySQL needs micromamba, which installs it from conda-forge")
        home.mkdir(parents=True)
        self._data = home.resolve() / "data"
        shutil.copytree(empty_data(mysqld), self._data)
        self._ports = Ports()
        self.port = self._ports[0]
        defaults = [
            f"--datadir={self._data}",
            f"--bind-address={HOST}",
            f"--port={self.port}",
            # Relative to the data directory, whose own path may be too long for a socket.
            "--socket=mysql.sock",
            "--mysqlx=OFF",
            f"--server-id={self.port}",
            "--log-bin=binlog",
            "--binlog-format=ROW",
            "--gtid-mode=ON",
            "--enforce-gtid-consistency=ON",
            "--max-allowed-packet=256M",
            "--sync-binlog=0",
            "--innodb-flush-log-at-trx-commit=0",
        ]
        command = [str(mysqld), *_ALWAYS, *_SMALL_FILES, *defaults, *settings]
        self.process = Process(command, home / "mysql.log")
        try:
            self.process.wait_for("MySQL accepts connections", self._accepts)
        except BaseException:
            self.close()
            raise

    def url(self, database: str) -> str:
        return f"mysql://{USER}@{HOST}:{self.port}/{database}"

    def topic(self, database: str, table: str) -> str:
        """Where the connector of `Connect.capture` sends a table's events."""
        return f"{database}.{database}.{table}"

    def connect(self, database: str) -> Connection:
        return Connection(
            host=HOST,
            port=self.port,
            user=USER,
            database=database,
            autocommit=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
            ssl_disabled=True,
        )

    def create_shop(self, database: str) -> None:
        """Creates a database that holds the sample tables."""
        with self.connect("mysql") as server:
            server.execute(f"CREATE DATABASE {database}")
        with self.connect(database) as shop:
            shop.execute(Path(__file__).with_name("shop.mysql.sql").read_text())

    def drop(self, database: str) -> None:
        with self.connect("mysql") as server:
            server.execute(f"DROP DATABASE {database}")

    def close(self) -> None:
        self.process.kill()
        shutil.rmtree(self._data)
        self._ports.release()

    def _accepts(self) -> bool:
        try:
            self.connect("mysql").close()
        except pymysql.OperationalError:
            return False
        return True
