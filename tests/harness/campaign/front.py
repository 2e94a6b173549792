"""A relay between the clients and headgate, which spoils chosen produce requests or their answers.

It listens on headgate's own port numbers at another loopback address, which headgate advertises.
Unlike the relay in front of the brokers, it passes requests on without waiting for answers, so
headgate sees them pipelined as the client sent them.
"""

import functools
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from harness import wire
from harness.relay import Spoil, send_half, serve
from rig.ports import HOST

FRONT_HOST = "127.0.0.2"

_PRODUCE = bytes(2)


class Front:
    def __init__(self, ports: Iterable[int]) -> None:
        self._armed: list[tuple[Spoil, threading.Event]] = []
        self._lock = threading.Lock()
        self._servers = [
            serve((FRONT_HOST, port), functools.partial(self._talk, port)) for port in ports
        ]

    @contextmanager
    def fault(self, action: Spoil) -> Iterator[threading.Event]:
        """Spoils one produce with TEAR, TEAR_ACK or DROP_ACK, and then sets the event."""
        armed = action, threading.Event()
        with self._lock:
            self._armed.append(armed)
        try:
            yield armed[1]
        finally:
            with self._lock, suppress(ValueError):
                self._armed.remove(armed)

    def close(self) -> None:
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _talk(self, port: int, client: socket.socket) -> None:
        produces: set[bytes] = set()

        def answer() -> None:
            with _hanging_up(client, gate):
                while True:
                    frame = wire.read_frame(gate)
                    if (correlation_id := frame[:4]) in produces:
                        produces.remove(correlation_id)
                        self._strike(client, frame, Spoil.TEAR_ACK, Spoil.DROP_ACK)
                    client.sendall(wire.sized(frame))

        with socket.create_connection((HOST, port)) as gate:
            answering = threading.Thread(target=answer, daemon=True)
            answering.start()
            with _hanging_up(client, gate):
                while True:
                    frame = wire.read_frame(client)
                    if frame.startswith(_PRODUCE):
                        produces.add(frame[4:8])
                        self._strike(gate, frame, Spoil.TEAR)
                    gate.sendall(wire.sized(frame))
            answering.join()

    def _strike(self, peer: socket.socket, frame: bytes, *actions: Spoil) -> None:
        with self._lock:
            if not (armed := next((it for it in self._armed if it[0] in actions), None)):
                return
            self._armed.remove(armed)
        action, hit = armed
        if action is not Spoil.DROP_ACK:
            send_half(peer, frame)
        hit.set()
        raise ConnectionAbortedError


@contextmanager
def _hanging_up(*peers: socket.socket) -> Iterator[None]:
    """When either direction fails, both peers must hear of it at once."""
    with suppress(OSError):
        yield
    for peer in peers:
        with suppress(OSError):
            peer.shutdown(socket.SHUT_RDWR)
