"""Every stock client goes on through a restart of headgate, with the producer that it had."""

import signal

from harness.client_cases import each_client_in
from harness.driver import ClientError
from harness.events import MIB, bad, good
from harness.records import first_copies, originals
from harness.relay import Spoil

LARGE = good(2, 7 * MIB // 2)


def restart(gate, how):
    gate.process.stop(how)
    gate.start()


def open_transaction(client, gate, topic):
    """After a committed one. The broker's sequence numbers are then ahead of the client's."""
    client.open(gate.bootstrap, "transactional")
    client.produce(topic, client.writable([good(1)]))
    client.begin()
    client.send(topic, client.writable([LARGE, bad(3)]))
    client.flush()


def finish_transaction(client, topic):
    client.send(topic, client.writable([good(4)]))
    client.flush()
    client.commit()


@each_client_in("transactional")
def test_a_stop_aborts_no_transaction(kafka, new_gate, topic, any_client, mode):
    gate = new_gate(kafka)
    open_transaction(any_client, gate, topic)
    restart(gate, signal.SIGTERM)
    finish_transaction(any_client, topic)
    any_client.produce(topic, any_client.writable([good(5)]))
    assert kafka.records(topic) == any_client.writable([good(1), LARGE, good(4), good(5)])


@each_client_in("transactional")
def test_a_kill_aborts_at_most_the_open_transaction(kafka, new_gate, topic, any_client, mode):
    gate = new_gate(kafka)
    open_transaction(any_client, gate, topic)
    restart(gate, signal.SIGKILL)
    try:
        finish_transaction(any_client, topic)
    except ClientError:
        any_client.abort_after_refusal()
        any_client.produce(topic, any_client.writable([LARGE, bad(3), good(4)]))
    any_client.produce(topic, any_client.writable([good(5)]))
    assert kafka.records(topic) == any_client.writable([good(1), LARGE, good(4), good(5)])


@each_client_in("transactional")
def test_a_kill_between_transactions_aborts_none(kafka, new_gate, topic, any_client, mode):
    gate = new_gate(kafka)
    sent = any_client.writable([good(1), LARGE, good(3), good(4)])
    any_client.open(gate.bootstrap, mode)
    any_client.produce(topic, sent[:2])
    restart(gate, signal.SIGKILL)
    for record in sent[2:]:
        any_client.produce(topic, [record])
    assert kafka.records(topic) == sent


@each_client_in("plain", "idempotent")
def test_a_kill_among_a_records_chunks_loses_nothing(
    kafka, relay, new_gate, topic, any_client, background, mode
):
    gate = new_gate(relay)
    sent = any_client.writable([good(1), LARGE, bad(3), good(4), good(5)])
    any_client.open(gate.bootstrap, mode)
    with relay.fault(topic, Spoil.HOLD_ACK, skip=2) as fault:
        delivery = background.submit(any_client.produce, topic, sent[:-1])
        fault.wait_until_hit()
        gate.process.kill()
    gate.start()
    delivery.result()
    any_client.produce(topic, sent[-1:])
    assert first_copies(originals(kafka.dead_letters(gate, topic))) == [sent.pop(2)]
    assert first_copies(kafka.records(topic)) == sent
    # The first try's chunks are still in the topic, and belong to no whole record.
    any_client.assign(gate.bootstrap, topic, committed=False)
    assert first_copies(any_client.poll_through(sent[-1])) == sent
