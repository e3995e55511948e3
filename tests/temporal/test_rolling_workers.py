"""Workers of two versions on one task queue, while the newer keep being killed."""

from support import two_versions
from support.temporal import PATIENCE, until


def test_an_old_worker_leaves_a_newer_threads_run_to_a_newer_one(site, monkeypatch):
    def worker(version):
        monkeypatch.setenv("SHOP_VERSION", str(version))
        return site.workers.start(f"{two_versions.__file__}:graph")

    def answer_and_die(thread, place):
        dying = worker(2)
        (site.folder / f"{place}.die").touch()
        handle = site.fleet.resume(thread, answer=2, name="graph")
        dying.wait(PATIENCE)
        return handle

    saver = site.fleet._saver
    monkeypatch.chdir(site.folder)
    for thread in ("a", "b"):
        two_versions.shop(1).copy({"checkpointer": saver}).invoke({"paid": []}, {"thread_id": thread})
    cut_short, migrated = answer_and_die("a", "migration"), answer_and_die("b", "node")
    seq = site.report("b").seq

    old = worker(1)
    assert cut_short.result(PATIENCE)["paid"] == [1, 2]
    until(lambda: "'b' is left to a newer worker" in old.log.read_text(), "the old worker to meet it")
    assert site.report("b").seq == seq

    worker(2)
    assert migrated.result(PATIENCE)["paid"] == [100, 200]
    for handle in [site.fleet.resume(thread, answer=3) for thread in ("a", "b")]:
        handle.result(PATIENCE)
    for thread in ("a", "b"):
        two_versions.assert_settled(saver, site.folder, thread)
