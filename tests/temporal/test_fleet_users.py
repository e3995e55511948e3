from support.serving import until
from support.users import Guarded, ok, run, write_project


def test_a_worker_knows_the_user_and_the_server_counts_what_it_spent(site):
    site.workers.start(write_project(site.folder))
    options = ("--temporal", site.temporal.address, "--task-queue", site.queue)
    with Guarded(site.folder, *options, db=site.db) as server:
        [seen] = ok(run(server.user("alice"), "knows"))["seen"]
        assert (seen["user"], seen["has_credential"]) == (["alice", "red", "alice"], False)
        assert "goes on without 'caller.user.pass_on'" in server.log
        ok(run(server.user("alice"), "spends", assistant_id="spends"))
        until(lambda: 'retoma_cost_usd_total{model="small"} 0.25' in server.http.get("/metrics").text)
        assert "retoma_retries_total 1.0" in server.http.get("/metrics").text
