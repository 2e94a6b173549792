"""The topics, and the config, policy and schema files."""

import json

from release.folder import Json

_SMALL = {"max.message.bytes": 4096}
_COMPACTED = {"cleanup.policy": "compact"}
_PLAIN_TOPICS = (
    *("orders", "rules", "history", "plain", "avro", "json-schema", "protobuf", "types"),
    *("outcomes", "stored", "every-key", "blocked", "corrected", "outside", "overridden"),
)


def _topic(name: str, settings: Json | None = None, partitions: int = 1) -> Json:
    return {"name": name, "partitions": partitions, "settings": settings or {}}


TOPICS = [
    *(_topic(f"pinned.{name}") for name in _PLAIN_TOPICS),
    *(_topic(f"pinned.{name}", _SMALL) for name in ("chunks", "claims", "letters", "damaged")),
    _topic("pinned.compacted", _SMALL | _COMPACTED),
    _topic("pinned.spread", partitions=2),
    _topic("__debezium-heartbeat.pinned"),
    _topic("pinned-main.dead-letters", _SMALL),
    _topic("pinned-front.dead-letters", partitions=3),
    _topic("pinned-main.state", _COMPACTED) | {"made_by_headgate": True},
    _topic("pinned-front.state", _COMPACTED) | {"made_by_headgate": True},
]

_WAIVABLE = [
    *("field-removed", "required-field-added", "made-optional", "made-required", "type-widened"),
    *("type-narrowed", "type-changed", "enum-value-removed", "meaning-changed", "key-changed"),
    *("format-changed", "unknown-format", "malformed", "unknown-schema", "payload-mismatch"),
]
_POLICY_VALUES: dict[str, list[object]] = {
    "mode": ["dead-letter", "observe", "block"],
    "evolution": ["additive", "frozen", "none"],
    "format": ["auto", "bytes", "json", "connect-json", "avro", "json-schema", "protobuf"],
    "framing": ["confluent", "apicurio", "apicurio-2"],
    "oversize": ["chunk", "claim-check", "dead-letter"],
    "allow": [_WAIVABLE],
    "several-types": [False, True],
    "override-registry": [False, True],
}


def toml(**settings: object) -> str:
    return "".join(f"{k.replace('_', '-')} = {json.dumps(v)}\n" for k, v in settings.items())


def _event(**columns: str) -> str:
    fields = [{"field": name, "type": kind} for name, kind in columns.items()]
    value = {"schema": {"type": "struct", "fields": fields}, "payload": dict.fromkeys(columns, 1)}
    return json.dumps({"topic": "pinned.orders", "key": None, "value": json.dumps(value)}) + "\n"


def _avro(**columns: object) -> str:
    fields = [{"name": name, "type": kind} for name, kind in columns.items()]
    return json.dumps({"type": "record", "name": "Row", "fields": fields}) + "\n"


FILES = {
    "main.toml": toml(
        state_topic="pinned-main.state",
        dead_letter_topic="pinned-main.dead-letters",
        schemas="schemas",
        store="../store",
        memory_budget="64MiB",
    ),
    "front.toml": 'State_Topic = "pinned-front.state"\n'
    + toml(dead_letter_topic="pinned-front.dead-letters"),
    # Only ever parsed, so nothing that it names is opened.
    "every-key.toml": toml(
        kafka=["127.0.0.1:1", "127.0.0.1:2"],
        registry="http://user:password@127.0.0.1:3",
        registry_ca="ca.pem",
        store="s3://bucket/prefix",
        dead_letter_topic="letters",
        state_topic="state",
        kafka_tls=True,
        kafka_ca="ca.pem",
        kafka_cert="cert.pem",
        kafka_key="key.pem",
        kafka_sasl="scram-sha-512",
        kafka_user="headgate",
        kafka_password_file="password",
        listen="127.0.0.1:4",
        advertise="localhost",
        admin="127.0.0.1:5",
        admin_token_file="token",
        admin_read_token_file="read-token",
        registry_listen="127.0.0.1:6",
        tls_cert="cert.pem",
        tls_key="key.pem",
        tls_on=["clients", "admin", "registry"],
        tls_client_ca="ca.pem",
        lend_certificate=False,
        max_connections=100,
        postgres="postgresql://headgate@127.0.0.1:7/shop",
        postgres_password_file="password",
        postgres_ca="ca.pem",
        policies="policies",
        schemas="schemas",
        max_message_bytes=1000000,
        chunk_bytes="256KiB",
        reassemble="thorough",
        on_damage="stop",
        memory_budget="1GiB",
        log_format="json",
        log_level="debug",
    ),
    "unknown-key.toml": toml(no_such_setting=1),
    "password": "not-a-secret\n",
    "main-policies/every-key.toml": toml(
        topics=["pinned.every-ke?"],
        mode="dead-letter",
        evolution="additive",
        allow=["unknown-format"],
        format="json",
        schema="row.json",
        framing="confluent",
        oversize="chunk",
        several_types=False,
        override_registry=False,
    ),
    "main-policies/claims.toml": toml(topics=["pinned.claims"], oversize="claim-check"),
    "main-policies/rules.toml": toml(topics=["pinned.letters"], oversize="dead-letter"),
    "main-policies/types.toml": toml(topics=["pinned.types"], several_types=True),
    "main-policies/blocked.toml": toml(topics=["pinned.blocked"], mode="block"),
    "main-policies/shop.toml": toml(topics=["pinned.stored"], evolution="none"),
    # The main sidecar's registry stands as the outside one for the other sidecar.
    "main-policies/outside.toml": toml(
        topics=["pinned.outside", "pinned.overridden"], mode="observe"
    ),
    "front-policies/outside.toml": toml(topics=["pinned.outside"], allow=["type-changed"]),
    "front-policies/overridden.toml": toml(
        topics=["pinned.overridden"], allow=["type-changed"], override_registry=True
    ),
    **{
        f"every-value/{key}-{index}.toml": toml(topics=[f"{key}-{index}.*"], **{key: value})
        for key, values in _POLICY_VALUES.items()
        for index, value in enumerate(values)
    },
    "mistaken/a.toml": toml(topics=["a"], no_such_key=1),
    "schemas/row.json": json.dumps({"type": "object", "required": ["id"]}) + "\n",
    "old.avsc": _avro(id="int", note="string"),
    "new.avsc": _avro(id="long"),
    "events.jsonl": _event(id="int32", total="int32") + _event(id="int32"),
    "sound.jsonl": _event(id="int32"),
    "connector.json": json.dumps(
        {
            "name": "shop",
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "topic.prefix": "pinned",
            "errors.tolerance": "all",
        }
    )
    + "\n",
}
