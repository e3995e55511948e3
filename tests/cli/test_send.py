"""Events and deadlines with no server: `send`, and a thread that waits in `runs`, `show` and `resume`."""

import time

from support.waiting_flows import __file__ as FLOWS


def start(cli, graph, input):
    return cli("run", f"{FLOWS}:{graph}", "--thread", "t", "--input", input, code=3)


def test_an_event_is_shown_until_a_resume_takes_it(cli):
    assert "no thread 't'" in cli("send", "t", "refund", "--payload", '{"sum": 3}', "--key", "k", code=0).err
    assert cli("send", "t", "refund", "--key", "k", "--json", code=0).json["repeated"]
    assert '{"sum": 3}' in cli("show", "t", code=0).out
    assert "not exist yet: t (1 event)" in cli("runs", code=0).err
    cli("send", "typo", "refund", code=0)
    cli("delete", "typo", code=0)
    cli("show", "typo", code=2)

    paused = start(cli, "collecting", '{"name": "t", "seconds": 86400}')
    assert "collect waits for the event paid until 20" in paused.out
    assert "retoma send --payload JSON t paid" in paused.err
    listed = cli("runs", code=0).out
    assert "waits for the event paid until 20" in listed and "1 event not taken" in listed
    assert "no open question" in cli("resume", "t", "--answer", "1", code=2).err
    assert "Loading" not in cli("resume", "t", code=3).err

    cli("send", "t", "paid", "--payload", "-7", code=0)
    assert cli("resume", "t", "--json", code=0).json["values"]["log"] == [-7]
    assert [event["name"] for event in cli("show", "t", "--json", code=0).json["events"]] == ["refund"]
    assert "name" in cli("send", "t", "", code=2).err


def test_a_resume_applies_a_deadline_and_a_late_answer_is_told_so(cli):
    assert "ask waits for an answer until 20" in start(cli, "asking", '{"name": "t", "seconds": 0.2}').out
    time.sleep(0.2)
    assert cli("resume", "t", "--json", code=0).json["values"]["log"] == ["nobody said"]
    assert "nobody said" in cli("resume", "t", "--answer", '"yes"', code=2).err
