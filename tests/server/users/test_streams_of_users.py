"""A subscription may name a thread that does not exist yet, and so has no owner to check against."""

import json
from uuid import uuid4

from support.users import ok


def test_a_subscriber_hears_nothing_of_a_thread_that_another_user_then_makes(guarded):
    path, ask = f"/threads/{uuid4()}", {"channels": ["values", "lifecycle"]}
    ada, bob = guarded.user("ada"), guarded.user("bob")
    with (
        ada.stream("POST", f"{path}/stream/events", json=ask) as hers,
        bob.stream("POST", f"{path}/stream/events", json=ask) as his,
    ):
        start = {"id": 1, "method": "run.start", "params": {"assistant_id": "who", "input": {}}}
        assert ok(ada.post(f"{path}/commands", json=start))["type"] == "success"
        first = next(line for line in hers.iter_lines() if line.startswith("data: "))
        assert json.loads(first[6:])["params"]["data"]["event"] == "running"
        assert b"data:" not in his.read()  # it ends, since the thread is not his
    assert bob.post(f"{path}/commands", json={"id": 2, "method": "state.get"}).status_code == 404
