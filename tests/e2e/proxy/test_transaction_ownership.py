"""An EndTxn that no broker accepts does nothing to the transaction that it names."""

from contextlib import suppress

import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.events import good
from harness.relay import SASL_CLIENT_ID, Spoil


@pytest.mark.parametrize("committed", [False, True], ids=["abort", "commit"])
@pytest.mark.parametrize("sender", ["not-logged-in", "another-transactional-id"])
def test_a_refused_end_leaves_a_transaction_with_a_batch_in_flight_open(
    kafka, relay, new_gate, topic, raw, sender, committed
):
    gate = new_gate(relay)
    owner = raw(gate, topic, "transactional")
    owner.begin()
    client_id, transactional_id = {
        "not-logged-in": (SASL_CLIENT_ID, owner.identity.transactional_id),
        "another-transactional-id": ("other", f"{topic}-other"),
    }[sender]
    with relay.fault(topic, Spoil.HOLD) as fault:
        owner.send(owner.batch([good(1)]))
        fault.wait_until_hit()
        # A broker hangs up on a client that has not logged in.
        with wire.Connection(gate.bootstrap, client_id) as other, suppress(ConnectionError):
            answer = other.call(
                "end_txn",
                3,
                transactional_id=transactional_id,
                producer_id=owner.identity.producer_id,
                producer_epoch=owner.identity.epoch,
                committed=committed,
            )
            assert answer.error_code != ErrorCode.none
    assert owner.answer().error_code == ErrorCode.none
    owner.produce([good(2)])
    assert owner.end(commit=True) == ErrorCode.none
    assert kafka.stored(topic) == [good(1), good(2)]
