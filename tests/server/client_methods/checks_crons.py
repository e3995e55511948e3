from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from support.client_checks import checks, refused, unique
from support.serving import until


@checks("crons.create_for_thread", "crons.delete")
def a_cron_runs_its_assistant_on_its_thread(client, served):
    thread = client.threads.create()["thread_id"]
    assistant = client.assistants.create("looks", context={"model": "large"})["assistant_id"]
    hook = f"{served.hooks}/{thread}"
    cron = client.crons.create_for_thread(thread, assistant, schedule="* * * * * *", webhook=hook)
    assert (cron["thread_id"], cron["assistant_id"]) == (thread, assistant)
    until(lambda: any(path.endswith(thread) for path, _ in served.posts))
    client.crons.delete(cron["cron_id"])
    assert client.threads.get(thread)["values"]["seen"]["context"]["model"] == "large"
    with refused(404):
        client.crons.delete(cron["cron_id"])
    with refused(404):
        client.crons.create_for_thread(unique(), "echo", schedule="@daily")


@checks("crons.create", "crons.update")
def a_cron_is_made_and_changed(client, served):
    end = datetime(2200, 1, 1, tzinfo=UTC)
    given = {
        "timezone": ZoneInfo("Asia/Tokyo"),
        "end_time": end,
        "input": {"name": "a"},
        "metadata": {"a": 1},
    }
    cron = client.crons.create("echo", schedule="0 9 1 1 *", **given)
    assert cron["next_run_date"].endswith("-01-01T00:00:00+00:00")
    assert (cron["end_time"], cron["on_run_completed"]) == (end.isoformat(), "delete")
    cron = client.crons.update(cron["cron_id"], enabled=False, metadata={"b": 2}, on_run_completed="keep")
    assert (cron["next_run_date"], cron["metadata"]) == (None, {"a": 1, "b": 2})
    assert (cron["end_time"], cron["payload"]["input"]) == (end.isoformat(), {"name": "a"})
    changes = {"enabled": True, "schedule": "* * * * * *", "end_time": None, "input": {"name": "b"}}
    assert client.crons.update(cron["cron_id"], **changes)["end_time"] is None
    made = {"metadata": {"cron_id": cron["cron_id"]}, "status": "idle"}
    assert until(lambda: client.threads.search(**made))[0]["values"]["name"] == "b"
    client.crons.delete(cron["cron_id"])


@checks("crons.search", "crons.count")
def crons_are_found_and_counted(client, served):
    tag, thread = {"tag": unique()}, client.threads.create()["thread_id"]
    first = client.crons.create("echo", schedule="@yearly", metadata=tag, enabled=False)["cron_id"]
    second = client.crons.create_for_thread(thread, "looks", schedule="@yearly", metadata=tag)["cron_id"]

    def found(**more):
        return [cron["cron_id"] for cron in client.crons.search(metadata=tag, **more)]

    assert (found(), found(sort_order="asc"), found(offset=1)) == ([second, first], [first, second], [first])
    assert found(sort_by="next_run_date", sort_order="asc") == [second, first]
    assert found(assistant_id="echo") == found(enabled=False) == [first]
    assert client.crons.search(thread_id=thread, select=["cron_id"]) == [{"cron_id": second}]
    assert (client.crons.count(metadata=tag), client.crons.count(assistant_id="looks", metadata=tag)) == (
        2,
        1,
    )
