"""A cron is its maker's, and so are its runs and their threads."""

from support.serving import until
from support.users import ok


def test_a_cron_runs_as_its_maker_and_is_hidden_from_others(guarded):
    alice, bob = guarded.user("alice"), guarded.user("bob")
    body = {"assistant_id": "who", "schedule": "* * * * * *", "on_run_completed": "keep"}
    cron = ok(alice.post("/runs/crons", json=body))
    path, made = f"/runs/crons/{cron['cron_id']}", {"metadata": {"cron_id": cron["cron_id"]}}
    thread = until(lambda: ok(alice.post("/threads/search", json={**made, "status": "idle"})))[0]
    ok(alice.patch(path, json={"enabled": False}))
    [seen] = thread["values"]["seen"]
    assert (cron["user_id"], seen["user"][0], seen["has_credential"]) == ("alice", "alice", False)

    assert ok(bob.post("/threads/search", json=made)) == []
    assert cron["cron_id"] not in bob.post("/runs/crons/search", json={}).text
    for refused in (
        bob.get(path),
        bob.patch(path, json={"enabled": True}),
        bob.delete(path),
        bob.post(f"/threads/{thread['thread_id']}/runs/crons", json=body),
    ):
        assert refused.status_code == 404
    assert alice.delete(path).status_code == 204
