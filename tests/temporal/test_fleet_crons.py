"""On a fleet, a cron is a schedule of Temporal's, and its runs go to the workers."""

from support.cron_flows import EVERY_SECOND, TARGET, fetch, firings_of, soon, statuses
from support.serving import Server, until
from temporalio.service import RPCError

from retoma.temporal._timetable import schedule_id


def described(temporal, cron):
    try:
        return temporal.ask(
            lambda client: client.get_schedule_handle(schedule_id(cron["cron_id"])).describe()
        )
    except RPCError:
        return None


def test_temporals_schedules_follow_the_crons_and_each_firing_runs_once(site, temporal):
    site.workers.start(TARGET, ready=False)
    options = ("--temporal", temporal.address, "--task-queue", site.queue)
    with Server(site.folder, TARGET, *options, db=site.db) as server:
        crons, threads = server.client.crons, server.client.threads
        thread, doomed = (threads.create()["thread_id"] for _ in range(2))
        cron = crons.create_for_thread(thread, "ticker", schedule=EVERY_SECOND, end_time=soon(6))
        until(lambda: len(statuses(server, thread)) >= 2)
        assert described(temporal, cron).info.num_actions > 0
        server.kill()
        server.start()

        daily = crons.create("ticker", schedule="30 9 * * MON-FRI", timezone="Asia/Tokyo")
        first = until(lambda: described(temporal, daily)).info.next_action_times[0]
        assert first.isoformat()[:19] == daily["next_run_date"][:19]
        crons.update(daily["cron_id"], enabled=False)
        until(lambda: described(temporal, daily).schedule.state.paused)
        crons.delete(daily["cron_id"])
        until(lambda: not described(temporal, daily))

        orphan = crons.create_for_thread(doomed, "ticker", schedule="0 0 1 1 *")
        until(lambda: described(temporal, orphan))
        threads.delete(doomed)
        temporal.ask(lambda client: client.get_schedule_handle(schedule_id(orphan["cron_id"])).trigger())
        until(lambda: not described(temporal, orphan))

        until(lambda: not fetch(server, cron)["next_run_date"])
        until(lambda: statuses(server, thread) == ["success"] * firings_of(cron))
        assert threads.get(thread)["values"]["ticks"] == [1] * firings_of(cron)
        assert server.client.store.get_item(["ticks"], "last")["value"] == {"number": firings_of(cron)}
