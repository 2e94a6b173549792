"""A relay between headgate and the brokers that spoils chosen produce requests and Metadata.

Brokers advertise the relay's ports on the listener behind it, so a client that bootstraps here
stays here. Like a broker, it serves each connection one request at a time, and the others wait.
"""

import dataclasses
import enum
import select
import socket
import socketserver
import struct
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kio.index import load_request_schema, load_response_from_request, load_response_schema
from kio.schema.errors import ErrorCode

from harness import wire
from rig.kafka import Broker, Kafka
from rig.ports import HOST
from rig.process import wait_for

# Connections under this client id reach the SASL listener, while headgate's own stay anonymous.
SASL_CLIENT_ID = "needs-sasl"

_PRODUCE = 0
_METADATA = 3
_API_VERSIONS = 18


class Spoil(enum.Enum):
    PASS = "only wait for the requests behind it"
    CUT = "close the connection without forwarding the request"
    DROP_ACK = "forward the request, then close the connection instead of answering"
    HOLD = "keep the request until the fault ends"
    HOLD_ACK = "forward the request, and keep the answer until the fault ends"
    TEAR = "forward half of the request, then close the connection"
    TEAR_ACK = "forward the request and half of the answer, then close the connection"


def serve(
    address: tuple[str, int], talk: Callable[[socket.socket], None]
) -> socketserver.TCPServer:
    """Listens, and gives each connection a thread. An `OSError` just ends the connection."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError):
                talk(self.request)

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = True
        daemon_threads = True
        request_queue_size = 128

    server = Server(address, Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def send_half(peer: socket.socket, frame: bytes) -> None:
    peer.sendall(wire.sized(frame)[: 4 + len(frame) // 2])


class Fault:
    """Lets `skip` produce requests for a topic pass, and spoils the next `times`."""

    def __init__(
        self,
        topic: str,
        action: Spoil | ErrorCode,
        skip: int,
        times: float,
        nodes: Container[int] | None,
        once: Callable[[], object],
        partition: int | None,
        behind: int | None,
    ) -> None:
        self.behind = behind
        self.topic = topic
        self.partition = partition
        self.action = action
        self.hits = 0
        # The broker that the last spoiled request was for.
        self.node = 0
        self.ended = threading.Event()
        self._skip = skip
        self._times = times
        self._nodes = nodes
        self._once = once

    def wait_until_hit(self, hits: int = 1) -> None:
        wait_for(f"{self.action} on {self.topic}", lambda: self.hits >= hits)

    def claims_next(self, targets: Iterable[tuple[str, int]], node: int) -> bool:
        if not any(topic == self.topic and self.partition in (None, at) for topic, at in targets):
            return False
        if (self._nodes is not None and node not in self._nodes) or not self._once():
            return False
        self._skip -= 1
        return -self._times <= self._skip < 0


@dataclasses.dataclass(eq=False)
class MetadataEdit:
    """Changes what the next `times` Metadata answers say of a topic."""

    topic: str
    change: Callable[[Any], Any]
    times: float
    hits: int = 0


class Relay:
    def __init__(self, kafka: Kafka) -> None:
        self.bootstrap = f"{HOST}:{kafka.brokers[1].relay_port}"
        # What the brokers themselves have answered to writes, by topic and error code.
        self.answers: Counter[tuple[str, ErrorCode]] = Counter()
        # By API key, the highest version that brokers seem to speak. -1 hides the API.
        self.max_versions: dict[int, int] = {}
        # How long each request waits before it is forwarded.
        self.delay_s = 0.0
        # How many produce requests have had another waiting behind them during a delay.
        self.pipelined = 0
        self._faults: list[Fault] = []
        self._edits: list[MetadataEdit] = []
        self._lock = threading.Lock()
        self._servers = [self._listen(broker) for broker in kafka.brokers.values()]

    @contextmanager
    def fault(
        self,
        topic: str,
        action: Spoil | ErrorCode,
        skip: int = 0,
        times: float = float("inf"),
        nodes: Container[int] | None = None,
        once: Callable[[], object] = lambda: True,
        partition: int | None = None,
        behind: int | None = 0,
    ) -> Iterator[Fault]:
        """An `ErrorCode` as the action answers in the broker's place, writing nothing.

        Requests pass uncounted until `once`, which is asked before each, gives something true.
        With `partition`, only requests that hold it count, and an `ErrorCode` refuses it alone.

        A spoiled request first waits until `behind` more produce requests have come, or with
        `None` only takes those that have. If its ack is then lost, they are written and theirs are
        lost too.
        """
        fault = Fault(topic, action, skip, times, nodes, once, partition, behind)
        with self._lock:
            self._faults.append(fault)
        try:
            yield fault
        finally:
            with self._lock:
                self._faults.remove(fault)
            fault.ended.set()

    @contextmanager
    def editing_metadata(
        self, topic: str, change: Callable[[Any], Any], times: float = float("inf")
    ) -> Iterator[MetadataEdit]:
        """`change` maps the topic's entry to another. The answer waits for as long as it blocks."""
        edit = MetadataEdit(topic, change, times)
        with self._lock:
            self._edits.append(edit)
        try:
            yield edit
        finally:
            with self._lock:
                self._edits.remove(edit)

    def close(self) -> None:
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _listen(self, broker: Broker) -> socketserver.TCPServer:
        return serve((HOST, broker.relay_port), lambda client: self._serve(client, broker))

    def _serve(self, client: socket.socket, broker: Broker) -> None:
        frame = wire.read_frame(client)
        needs_sasl = frame[10:].startswith(SASL_CLIENT_ID.encode())
        port = broker.sasl_port if needs_sasl else broker.relayed_port
        with socket.create_connection((HOST, port)) as upstream:
            waiting: deque[bytes] = deque()
            while True:
                api_key, version = struct.unpack_from(">hh", frame)
                if self.delay_s:
                    time.sleep(self.delay_s)
                    self.pipelined += api_key == _PRODUCE and _has_more(client)
                if api_key == _PRODUCE:
                    answer = self._produce(client, upstream, broker.node_id, frame, waiting)
                else:
                    upstream.sendall(wire.sized(frame))
                    answer = wire.read_frame(upstream)
                    if api_key == _METADATA and self._edits:
                        answer = self._edit_metadata(answer, version)
                    elif api_key == _API_VERSIONS and self.max_versions:
                        answer = self._cap_versions(answer, version)
                if answer is not None:
                    client.sendall(wire.sized(answer))
                frame = waiting.popleft() if waiting else wire.read_frame(client)

    def _cap_versions(self, answer: bytes, version: int) -> bytes:
        # A broker refuses a version that it lacks, in version 0, and the client asks again.
        if struct.unpack_from(">h", answer, 4) != (0,):
            return answer
        header, response = wire.decode(load_response_schema(_API_VERSIONS, version), answer)
        capped = (
            dataclasses.replace(it, max_version=self.max_versions.get(it.api_key, it.max_version))
            for it in response.api_keys
        )
        offered = tuple(it for it in capped if it.max_version >= it.min_version)
        response = dataclasses.replace(response, api_keys=offered)
        return wire.encode({"correlation_id": header.correlation_id}, response)

    def _edit_metadata(self, answer: bytes, version: int) -> bytes:
        def edited(entry: Any) -> Any:
            with self._lock:
                due = (it for it in self._edits if it.topic == entry.name and it.hits < it.times)
                if not (edit := next(due, None)):
                    return entry
                edit.hits += 1
            return edit.change(entry)

        header, response = wire.decode(load_response_schema(_METADATA, version), answer)
        response = dataclasses.replace(response, topics=tuple(map(edited, response.topics)))
        return wire.encode({"correlation_id": header.correlation_id}, response)

    def _produce(
        self,
        client: socket.socket,
        upstream: socket.socket,
        node: int,
        frame: bytes,
        waiting: deque[bytes],
    ) -> bytes | None:
        (version,) = struct.unpack_from(">h", frame, 2)
        header, request = wire.decode(load_request_schema(_PRODUCE, version), frame)
        targets = [(it.name, part.index) for it in request.topic_data for part in it.partition_data]
        with self._lock:
            fault = next((it for it in self._faults if it.claims_next(targets, node)), None)
        if fault:
            _read_behind(client, waiting, fault.behind)
            fault.hits += fault.action is Spoil.PASS

        def strike(peer: socket.socket, passing: bytes, *actions: Spoil) -> None:
            if fault and fault.action in actions:
                if fault.action in (Spoil.TEAR, Spoil.TEAR_ACK):
                    send_half(peer, passing)
                fault.node = node
                fault.hits += 1
                if fault.action not in (Spoil.HOLD, Spoil.HOLD_ACK):
                    raise ConnectionAbortedError
                fault.ended.wait()

        if fault and isinstance(error := fault.action, ErrorCode):
            fault.hits += 1
            if fault.partition is None:
                response = _refusal(request, error)
            else:
                target = (fault.topic, fault.partition)
                response = _refuse_one(upstream, header, request, target, error)
            return wire.encode({"correlation_id": header.correlation_id}, response)
        strike(upstream, frame, Spoil.CUT, Spoil.TEAR, Spoil.HOLD)
        upstream.sendall(wire.sized(frame))
        answer = wire.read_frame(upstream) if request.acks else None
        if answer:
            _, response = wire.decode(load_response_from_request(request), answer)
            with self._lock:
                self.answers.update(
                    (topic.name, partition.error_code)
                    for topic in response.responses
                    for partition in topic.partition_responses
                )
        if fault and fault.action in (Spoil.DROP_ACK, Spoil.TEAR_ACK):
            for later in waiting:
                upstream.sendall(wire.sized(later))
                wire.read_frame(upstream)
        strike(client, answer or b"", Spoil.DROP_ACK, Spoil.TEAR_ACK, Spoil.HOLD_ACK)
        return answer


def _has_more(client: socket.socket) -> bool:
    poll = select.poll()
    poll.register(client, select.POLLIN)
    return bool(poll.poll(0))


def _read_behind(client: socket.socket, waiting: deque[bytes], count: int | None) -> None:
    def produces() -> int:
        return sum(struct.unpack_from(">h", frame) == (_PRODUCE,) for frame in waiting)

    while _has_more(client) if count is None else produces() < count:
        waiting.append(wire.read_frame(client))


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


def _refuse_one(
    upstream: socket.socket, header: Any, request: Any, target: tuple[str, int], error: ErrorCode
) -> Any:
    """Forwards the request's other partitions, and adds the refusal to the broker's answer."""

    def part(is_target: bool) -> Any:
        topics = []
        for topic in request.topic_data:
            kept = [
                it for it in topic.partition_data if ((topic.name, it.index) == target) == is_target
            ]
            if kept:
                topics.append(dataclasses.replace(topic, partition_data=tuple(kept)))
        return dataclasses.replace(request, topic_data=tuple(topics))

    refusal, others = _refusal(part(True), error), part(False)
    if not others.topic_data:
        return refusal
    upstream.sendall(wire.sized(wire.encode(dataclasses.asdict(header), others)))
    _, response = wire.decode(load_response_from_request(request), wire.read_frame(upstream))
    [refused] = refusal.responses
    by_name = {topic.name: topic for topic in response.responses}
    if written := by_name.get(refused.name):
        both = written.partition_responses + refused.partition_responses
        refused = dataclasses.replace(written, partition_responses=both)
    by_name[refused.name] = refused
    return dataclasses.replace(response, responses=tuple(by_name.values()))
