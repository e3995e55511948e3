"""Score the tutor's rules on turns typed as students type them.

    python bench/tutor/run.py bench/tutor/*.txt

Each line is a conversation with a new student, over the documents in `material`. Its last reply has to match.
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from retoma.apps.tutor import build_graph
from retoma.store.memory import InMemoryStore

MATERIAL = Path(__file__).with_name("material")


def last_reply(messages: list[str]) -> str:
    store = InMemoryStore()
    graph, reply = build_graph(store=store), ""
    for message in messages:
        for item in store.search(("tutor",), filter={"part": "exercise"}):
            message = message.replace("{answer}", item.value["value"]["answer"])
        reply = graph.invoke({"message": message, "material": str(MATERIAL)})["answer"]
    return reply


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", type=Path, nargs="+")
    for file in parser.parse_args().files:
        lines = [line for line in file.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]
        handled = 0
        for line in lines:
            messages, expected = line.split(" => ")
            reply = last_reply(messages.split(" >> "))
            if re.search(expected, reply, re.DOTALL):
                handled += 1
            else:
                print(f"{line}\n    {reply!r}")
        print(f"{file.name}: {handled} of {len(lines)}")


if __name__ == "__main__":
    main()
