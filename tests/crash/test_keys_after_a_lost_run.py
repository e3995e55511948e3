"""Under durability="exit" a kill leaves no record of a run, but the services remember its keys."""

from support.driving import config
from support.placing import GO, chain, dying

from retoma import effect, idempotency_key
from retoma.checkpoint.memory import InMemorySaver


def test_a_subgraph_call_keeps_its_own_keys_and_gets_no_others():
    pending, keys = [], []
    charge = effect(lambda amount: keys.append(idempotency_key()), name="charge")

    def pay(state):
        return {"out": charge(5)}

    def node(state):
        return inner.invoke({"out": pending[-1]})

    inner, saver = chain(pay).compile(), InMemorySaver()
    app = chain(node).compile(saver, interrupt_before=["node"])
    app.invoke(GO, config())
    for customer in ("ana", "ana", "bia"):
        pending.append(customer)
        with dying(saver, 0):
            app.invoke(None, config(), durability="exit")
    assert keys[0] == keys[1] != keys[2]
