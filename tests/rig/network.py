"""A network with nothing but loopback, where programs can use the ports and host names that the
manual and the manifests state. It needs Linux and root.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

IS_POSSIBLE = sys.platform == "linux" and os.geteuid() == 0

_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def _libc(function: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


class Network:
    """`hosts` gives each name its address in 127.0.0.0/8."""

    def __init__(self, home: Path, hosts: dict[str, str]) -> None:
        self.addresses = {"localhost": "127.0.0.1", socket.gethostname(): "127.0.0.1", **hosts}
        self.hosts_file = home / "hosts"
        self.hosts_file.write_text("".join(f"{ip} {name}\n" for name, ip in self.addresses.items()))

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread, and the threads and processes that it starts, into a new network."""
        with open("/proc/thread-self/ns/net") as outside:
            _libc("unshare", _CLONE_NEWNET)
            try:
                with socket.socket() as control:
                    fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
                yield
            finally:
                _libc("setns", outside.fileno(), _CLONE_NEWNET)

    def with_hosts(self, command: Sequence[str | Path]) -> list[str | Path]:
        """The command, made to resolve this network's names."""
        script = 'mount --bind "$0" /etc/hosts && exec "$@"'
        return ["unshare", "--mount", "sh", "-c", script, self.hosts_file, *command]
