"""Check the tutor's calculator against the `<<expression=result>>` notes of a GSM8K file.

    python bench/calculator.py test.jsonl

Each note goes through the whole graph, as a student's message. So does each word problem, for which the
rules should give no number at all.
"""

from __future__ import annotations

import argparse
import json
import re
from fractions import Fraction
from pathlib import Path

from retoma.apps.tutor import build_graph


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
    guessed = [problem["question"] for problem in problems if results(problem["question"])]
    for question in guessed:
        print(f"Gave a number for: {question}")
    print(f"{matched:,} of {len(notes):,} notes match exactly.")
    print(f"The rules gave a number for {len(guessed):,} of {len(problems):,} word problems.")
    return 0 if notes and matched == len(notes) and not guessed else 1


if __name__ == "__main__":
    raise SystemExit(main())
