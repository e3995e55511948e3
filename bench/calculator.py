"""Check the tutor's calculator against the `<<expression=result>>` notes of a GSM8K file.

    python bench/calculator.py test.jsonl

Each note goes through the whole graph, as a student's message. So does each word problem, for which the
rules should give no number at all. The exception is one plain discount, which they must get right.
"""

from __future__ import annotations

import argparse
import json
import re
from fractions import Fraction
from pathlib import Path

from retoma.apps.tutor import build_graph

PLAIN_DISCOUNTS = 1


def results(message: str) -> list[str]:
    steps = build_graph().invoke({"message": message})["steps"]
    return [step["output"] for step in steps if step["tool"] == "calculator" and step["output"] is not None]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="test.jsonl, from openai/grade-school-math")
    lines = parser.parse_args().file.read_text(encoding="utf-8").splitlines()
    problems = [json.loads(line) for line in lines if line.strip()]
    notes = [note for problem in problems for note in re.findall(r"<<(.*?)=(.*?)>>", problem["answer"])]
    matched = 0
    for expression, expected in notes:
        found = results(f"calculate {expression}")
        if list(map(Fraction, found)) == [Fraction(expected)]:
            matched += 1
        else:
            print(f"{expression}: expected {expected}, got {found}")
    answered = [(problem, found) for problem in problems if (found := results(problem["question"]))]
    wrong = [
        problem["question"]
        for problem, found in answered
        if Fraction(found[-1]) != Fraction(problem["answer"].rpartition("####")[2].replace(",", ""))
    ]
    for question in wrong:
        print(f"Gave a wrong number for: {question}")
    print(f"{matched:,} of {len(notes):,} notes match exactly.")
    print(
        f"Of {len(problems):,} word problems, {len(answered):,} got a number and {len(wrong):,} a wrong one."
    )
    return 0 if notes and matched == len(notes) and not wrong and len(answered) == PLAIN_DISCOUNTS else 1


if __name__ == "__main__":
    raise SystemExit(main())
