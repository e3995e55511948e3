"""A server in front of a fleet: strategies, assistants and factories."""

from support.client_checks import FOLDER
from support.serving import Server, until

TARGETS = [f"{FOLDER / 'project.py'}:{name}" for name in ("pays", "made")]


def test_a_second_message_displaces_a_workers_run(site):
    site.workers.start(*TARGETS)
    options = ("--temporal", site.temporal.address, "--task-queue", site.queue)
    with Server(site.folder, *TARGETS, *options, db=site.db) as server:
        runs = server.client.runs
        assistant = server.client.assistants.create("made", context={"word": "tea"})["assistant_id"]
        displaced = {}
        for strategy in ("interrupt", "rollback"):
            first = server.begin("pays", strategy)
            server.wait_until_held(strategy)
            displaced[strategy] = first, server.begin(assistant, strategy, multitask_strategy=strategy)
            server.release(strategy)  # a worker lets the task in flight finish
        logs = {thread: runs.join(thread, second)["log"] for thread, (_, second) in displaced.items()}
        assert (logs["interrupt"][0], logs["interrupt"][-1], logs["rollback"]) == ("pay", "tea", ["tea"])
        error = until(lambda: runs.get("rollback", displaced["rollback"][0])["error"])
        assert [effect["status"] for effect in error["effects"]] == ["finished"]
    assert "Traceback" not in site.workers.logs()
