"""Blocks of loopback ports that no other rig on the machine will take.

A block's first port stays bound as its lock, so the others can be closed and opened again across a
restart. All lie below the ephemeral range, where no outgoing connection can land on one.
"""

import socket

HOST = "127.0.0.1"
_BLOCK = 16
_RANGE = range(20000, 32000, _BLOCK)


def _is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Ports:
    """Fifteen consecutive free ports, indexed from 0."""

    # Blocks are handed out in rotation, so a client left over from one test meets no later server.
    _next = 0

    def __init__(self) -> None:
        for _ in _RANGE:
            first = _RANGE[Ports._next % len(_RANGE)]
            Ports._next += 1
            self._ports = range(first + 1, first + _BLOCK)
            self._lock = socket.socket()
            try:
                self._lock.bind((HOST, first))
            except OSError:
                pass
            else:
                if all(map(_is_free, self._ports)):
                    return
            self._lock.close()
        raise RuntimeError(f"no free block of ports in {_RANGE}")

    def __getitem__(self, index: int) -> int:
        return self._ports[index]

    def release(self) -> None:
        self._lock.close()
