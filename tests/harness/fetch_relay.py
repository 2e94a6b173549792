"""Two brokers in two racks, behind a relay that notes Fetch requests and can spoil the answers."""

import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kio.index import load_request_schema, load_response_schema
from kio.schema.errors import ErrorCode

from harness import wire
from harness.relay import serve
from harness.topics import Cluster
from rig.kafka import Broker
from rig.ports import HOST

_FETCH = 1


class RackedCluster(Cluster):
    """Broker N is in `rack-N`, and serves the consumers of that rack. Quotas allow no bursts."""

    def _settings_of(self, broker: Broker) -> dict[str, object]:
        return super()._settings_of(broker) | {
            "broker.rack": f"rack-{broker.node_id}",
            "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
            "quota.window.num": 2,
        }

    def limit_consumer(self, client_id: str, bytes_per_s: int | None) -> None:
        change = {
            "key": "consumer_byte_rate",
            "value": float(bytes_per_s or 0),
            "remove": bytes_per_s is None,
        }
        entry = {
            "entity": [{"entity_type": "client-id", "entity_name": client_id}],
            "ops": [change],
        }
        answer = self._call("alter_client_quotas", 1, entries=[entry])
        assert answer.entries[0].error_code == ErrorCode.none, answer
        self._wait_for_metadata()

    def forbid_reading(self, topic: str) -> None:
        topics, literal, read, deny = 2, 3, 3, 2
        rule = {
            "resource_type": topics,
            "resource_name": topic,
            "resource_pattern_type": literal,
            "principal": "User:*",
            "host": "*",
            "operation": read,
            "permission_type": deny,
        }
        assert (
            self._call("create_acls", 3, creations=[rule]).results[0].error_code == ErrorCode.none
        )
        self._wait_for_metadata()


@dataclass(frozen=True)
class Read:
    """A request for one partition, and how many bytes of records the broker gave."""

    node: int
    rack: str
    offset: int
    size: int


class FetchRelay:
    """Watches the requests of one client id that name a single partition."""

    def __init__(self, kafka: Cluster) -> None:
        self.bootstrap = f"{HOST}:{kafka.brokers[1].relay_port}"
        self.watch("")
        self._servers = [
            serve((HOST, broker.relay_port), partial(self._serve, broker))
            for broker in kafka.brokers.values()
        ]

    def watch(self, client_id: str, spoil: Callable[[Read], Any] = lambda _: None) -> list[Read]:
        """`spoil` may delay an answer, and may give fields that replace the partition's own."""
        self._watched: tuple[bytes, Callable[[Read], Any], list[Read]]
        self._watched = (client_id.encode(), spoil, [])
        return self._watched[2]

    def close(self) -> None:
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _serve(self, broker: Broker, client: socket.socket) -> None:
        with socket.create_connection((HOST, broker.relayed_port)) as upstream:
            while True:
                frame = wire.read_frame(client)
                upstream.sendall(wire.sized(frame))
                answer = wire.read_frame(upstream)
                client.sendall(wire.sized(self._look_at(broker.node_id, frame, answer)))

    def _look_at(self, node: int, frame: bytes, answer: bytes) -> bytes:
        client_id, spoil, reads = self._watched
        api_key, version, id_size = struct.unpack_from(">hh4xh", frame)
        if api_key != _FETCH or frame[10 : 10 + id_size] != client_id:
            return answer
        _, request = wire.decode(load_request_schema(_FETCH, version), frame)
        header, response = wire.decode(load_response_schema(_FETCH, version), answer)
        if not request.topics or not response.responses:
            return answer
        [topic] = response.responses
        [asked], [given] = request.topics[0].partitions, topic.partitions
        rack = getattr(request, "rack_id", "")
        reads.append(read := Read(node, rack, asked.fetch_offset, len(given.records or b"")))
        if not (changes := spoil(read)):
            return answer
        topic = replace(topic, partitions=(replace(given, **changes),))
        response = replace(response, responses=(topic,))
        return wire.encode({"correlation_id": header.correlation_id}, response)
