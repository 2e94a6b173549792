"""Copies a sidecar's two topics record by record, as a restore or a mirror would."""

from collections.abc import Callable
from contextlib import closing

from harness.events import MIB
from harness.raw_producer import RawProducer
from harness.records import Record
from harness.topics import Cluster
from rig.headgate import Headgate

Edit = Callable[[Record], Record | None]


def unchanged(stored: Record) -> Record:
    return stored


def start_on_a_copy(
    kafka: Cluster, old: Headgate, new: Headgate, letter: Edit = unchanged, state: Edit = unchanged
) -> Headgate:
    """Kills `old`, and starts `new`. An edit that gives `None` leaves its record out."""
    old.process.kill()
    for source, target, edit, (setting, value) in [
        (old.state_topic, new.state_topic, state, ("cleanup_policy", "compact")),
        (old.dead_letter_topic, new.dead_letter_topic, letter, ("retention_ms", "-1")),
    ]:
        kafka.create_topic(target, 1, (), max_message_bytes=2 * MIB, **{setting: value})
        with closing(RawProducer(kafka.bootstrap, target)) as producer:
            for stored in filter(None, map(edit, kafka.stored(source))):
                producer.produce([stored])
    new.start()
    return new
