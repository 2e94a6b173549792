"""A throwaway MySQL or MariaDB server with a row-based binlog and GTIDs."""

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
_SMALL_FILES = {
    "mysql": ["--innodb-redo-log-capacity=32M", "--innodb-doublewrite=OFF"],
    "mariadb": ["--innodb-log-file-size=32M"],
}
_OWN_SETTINGS = {
    "mysql": ["--mysqlx=OFF", "--gtid-mode=ON", "--enforce-gtid-consistency=ON"],
    # MariaDB always has GTIDs.
    "mariadb": ["--character-set-server=utf8mb4"],
}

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
        subprocess.run([mysqld, *_ALWAYS, *_SMALL_FILES["mysql"], *options], check=True)
        # It holds the server's UUID, which is part of every GTID.
        (into / "auto.cnf").unlink()

    inputs = " ".join([_PACKAGE, *_SMALL_FILES["mysql"]]).encode()
    return downloads.build_once(downloads.home_of("mysql-data", inputs), initialise)


def _prepare_mysql(data: Path) -> Path:
    mysqld = program()
    if not mysqld:
        raise SystemExit("rig: MySQL needs micromamba, which installs it from conda-forge")
    shutil.copytree(empty_data(mysqld), data)
    return mysqld


def _prepare_mariadb(data: Path) -> Path:
    mariadbd = shutil.which("mariadbd") or shutil.which("/usr/sbin/mariadbd")
    if not mariadbd:
        raise SystemExit("rig: no MariaDB server found; `tests/needs all` installs it")

    def initialise(into: Path) -> None:
        options = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        install = ["mariadb-install-db", *_ALWAYS, *_SMALL_FILES["mariadb"], *options]
        subprocess.run([*install, f"--datadir={into}"], check=True, stdout=subprocess.DEVNULL)

    version = subprocess.check_output([mariadbd, "--no-defaults", "--version"])
    home = downloads.home_of("mariadb-data", version + " ".join(_SMALL_FILES["mariadb"]).encode())
    shutil.copytree(downloads.build_once(home, initialise), data)
    return Path(mariadbd)


class Mysql:
    """`settings` are more options for the server, such as `--binlog-row-image=MINIMAL`."""

    def __init__(self, home: Path, settings: Sequence[str] = (), mariadb: bool = False) -> None:
        self.kind = "mariadb" if mariadb else "mysql"
        home.mkdir(parents=True)
        self._data = home.resolve() / "data"
        server = _prepare_mariadb(self._data) if mariadb else _prepare_mysql(self._data)
        self._ports = Ports()
        self.port = self._ports[0]
        defaults = [
            f"--datadir={self._data}",
            f"--bind-address={HOST}",
            f"--port={self.port}",
            # Relative to the data directory, whose own path may be too long for a socket.
            "--socket=mysql.sock",
            f"--server-id={self.port}",
            "--log-bin=binlog",
            "--binlog-format=ROW",
            "--max-allowed-packet=256M",
            "--sync-binlog=0",
            "--innodb-flush-log-at-trx-commit=0",
        ]
        defaults += _SMALL_FILES[self.kind] + _OWN_SETTINGS[self.kind]
        command = [str(server), *_ALWAYS, *defaults, *settings]
        self.process = Process(command, home / f"{self.kind}.log")
        try:
            self.process.wait_for("the server accepts connections", self._accepts)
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

    def binlog_position(self) -> tuple[str, int]:
        """The file and the offset at which the binlog ends."""
        query = "SHOW MASTER STATUS" if self.kind == "mariadb" else "SHOW BINARY LOG STATUS"
        with self.connect("mysql") as server:
            [(file, offset, *_)] = server.execute(query).fetchall()
        return file, offset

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
