"""ClickHouse's engine from PyPI, in a process of its own. It listens on no port."""

import importlib
import json
import multiprocessing
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from rig import downloads
from rig.process import PATIENCE_S


class ClickHouse:
    def __init__(self, home: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(downloads.chdb(), home, theirs))
        self._process.start()
        theirs.close()

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        self._pipe.send(statement)
        if not self._pipe.poll(PATIENCE_S):
            raise TimeoutError(f"ClickHouse did not answer {statement}")
        output, error = self._pipe.recv()
        if error:
            raise RuntimeError(f"ClickHouse refused {statement}: {error}")
        return [tuple(json.loads(line)) for line in output.splitlines()]

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _serve(packages: Path, home: Path, pipe: Connection) -> None:
    sys.path.insert(0, str(packages))
    session = importlib.import_module("chdb.session").Session(str(home))
    while True:
        statement = pipe.recv()
        try:
            pipe.send((session.query(statement, "JSONCompactEachRow").bytes(), None))
        except RuntimeError as error:
            pipe.send((b"", str(error)))
