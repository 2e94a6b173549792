"""A relay between headgate and the brokers that spoils chosen produce requests.

Brokers advertise the relay's ports on the listener behind it, so a client that bootstraps here
stays here. Like a broker, it serves each connection one request at a time.
"""

import enum
import socket
import socketserver
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kio.index import load_request_schema, load_response_from_request
from kio.schema.errors import ErrorCode

from harness import wire
from rig.kafka import Broker, Kafka
from rig.ports import HOST
from rig.process import wait_for

# Connections under this client id reach the SASL listener, while headgate's own stay anonymous.
SASL_CLIENT_ID = "needs-sasl"

_PRODUCE = 0


class Spoil(enum.Enum):
    CUT = "close the connection without forwarding the request"
    DROP_ACK = "forward the request, then close the connection instead of answering"
    HOLD = "keep the request until the fault ends"
    HOLD_ACK = "forward the request, and keep the answer until the fault ends"


class Fault:
    """Lets `skip` produce requests for a topic pass, and spoils the next `times`."""

    def __init__(self, topic: str, action: Spoil | ErrorCode, skip: int, times: float) -> None:
        self.topic = topic
        self.action = action
        self.hits = 0
        self.ended = threading.Event()
        self._skip = skip
        self._times = times

    def wait_until_hit(self, hits: int = 1) -> None:
        wait_for(f"{self.action} on {self.topic}", lambda: self.hits >= hits)

    def claims_next(self) -> bool:
        self._skip -= 1
        return -self._times <= self._skip < 0


class Relay:
    def __init__(self, kafka: Kafka) -> None:
        self.bootstrap = f"{HOST}:{kafka.brokers[1].relay_port}"
        self._faults: list[Fault] = []
        self._lock = threading.Lock()
        self._servers = [self._listen(broker) for broker in kafka.brokers.values()]

    @contextmanager
    def fault(
        self, topic: str, action: Spoil | ErrorCode, skip: int = 0, times: float = float("inf")
    ) -> Iterator[Fault]:
        """An `ErrorCode` as the action answers in the broker's place, writing nothing."""
        fault = Fault(topic, action, skip, times)
        with self._lock:
            self._faults.append(fault)
        try:
            yield fault
        finally:
            with self._lock:
                self._faults.remove(fault)
            fault.ended.set()

    def close(self) -> None:
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _listen(self, broker: Broker) -> socketserver.TCPServer:
        serve = self._serve

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                with suppress(OSError):
                    serve(self.request, broker)

        class Server(socketserver.ThreadingTCPServer):
            allow_reuse_address = True
            daemon_threads = True
            request_queue_size = 128

        server = Server((HOST, broker.relay_port), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server

    def _serve(self, client: socket.socket, broker: Broker) -> None:
        frame = wire.read_frame(client)
        needs_sasl = frame[10:].startswith(SASL_CLIENT_ID.encode())
        port = broker.sasl_port if needs_sasl else broker.relayed_port
        with socket.create_connection((HOST, port)) as upstream:
            while True:
                api_key, version = struct.unpack_from(">hh", frame)
                if api_key == _PRODUCE:
                    answer = self._produce(upstream, frame, version)
                else:
                    upstream.sendall(wire.sized(frame))
                    answer = wire.read_frame(upstream)
                if answer is not None:
                    client.sendall(wire.sized(answer))
                frame = wire.read_frame(client)

    def _produce(self, upstream: socket.socket, frame: bytes, version: int) -> bytes | None:
        header, request = wire.decode(load_request_schema(_PRODUCE, version), frame)
        topics = {topic.name for topic in request.topic_data}
        with self._lock:
            claims = [f for f in self._faults if f.topic in topics and f.claims_next()]

        def strike(*actions: Spoil) -> None:
            if claims and (fault := claims[0]).action in actions:
                fault.hits += 1
                if fault.action in (Spoil.CUT, Spoil.DROP_ACK):
                    raise ConnectionAbortedError
                fault.ended.wait()

        if claims and isinstance(error := claims[0].action, ErrorCode):
            claims[0].hits += 1
            return wire.encode({"correlation_id": header.correlation_id}, _refusal(request, error))
        strike(Spoil.CUT, Spoil.HOLD)
        upstream.sendall(wire.sized(frame))
        answer = wire.read_frame(upstream) if request.acks else None
        strike(Spoil.DROP_ACK, Spoil.HOLD_ACK)
        return answer


def _refusal(request: Any, error: ErrorCode) -> Any:
    responses = [
        {
            "name": topic.name,
            "partition_responses": [
                {"index": partition.index, "error_code": error, "base_offset": -1}
                for partition in topic.partition_data
            ],
        }
        for topic in request.topic_data
    ]
    return wire.build(load_response_from_request(request), {"responses": responses})
