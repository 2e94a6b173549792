"""Child processes that log to a file, and waiting for what they do."""

import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

# Only ever spent in full on a failure, so it allows for a heavily loaded machine.
PATIENCE_S = 120.0


def wait_for(what: str, probe: Callable[[], T | None], timeout_s: float = PATIENCE_S) -> T:
    """Polls until `probe` gives something true, and returns that."""
    deadline = time.monotonic() + timeout_s
    pause_s = 0.01
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s:.0f} s for {what}")
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.25)
    return found


def write_properties(path: Path, settings: Mapping[str, object]) -> None:
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))


class Process:
    """One run of a program, whose output is appended to `log`."""

    def __init__(self, command: Sequence[str | Path], log: Path, **popen: Any) -> None:
        self.log = log
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **popen
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def wait_for(self, what: str, probe: Callable[[], T | None]) -> T:
        """Like `wait_for`, but gives up with the end of the log as soon as the process exits."""

        def while_running() -> T | None:
            if not self.running:
                tail = self.log.read_text(errors="replace")[-3000:]
                raise RuntimeError(f"exit {self._child.returncode} before {what}:\n{tail}")
            return probe()

        return wait_for(f"{what} (see {self.log})", while_running)

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def wait(self) -> int:
        return self._child.wait(PATIENCE_S)

    def stop(self, number: signal.Signals = signal.SIGTERM) -> int:
        self.send(number)
        return self.wait()

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.send(signal.SIGSTOP)
        try:
            yield
        finally:
            self.send(signal.SIGCONT)
