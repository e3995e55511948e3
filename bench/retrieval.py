"""Measure `retoma ask` offline on SQuAD-format files, with one paragraph to a file.

python bench/retrieval.py xquad.en.json faquad.json [--files 10000]
"""

from __future__ import annotations

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from retoma.apps._documents.cleaning import clean
from retoma.apps.ask import cyclic, linear

Paragraph = dict[str, Any]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help="files in SQuAD's format")
    parser.add_argument("--files", type=int, default=10_000, help="the size of the timed folder; 0 for none")
    parser.add_argument("--only-time", action="store_true", help="skip the measures of quality")
    arguments = parser.parse_args()
    sets = {path: _articles(path) for path in arguments.data}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RETOMA_CACHE_DIR"] = str(Path(scratch, "cache"))
        for number, (path, articles) in enumerate({} if arguments.only_time else sets.items()):
            print(path.name)
            _quality(articles, Path(scratch, str(number)))
        if arguments.files:
            paragraphs = [p for articles in sets.values() for article in articles for p in article]
            _speed(paragraphs, arguments.files, Path(scratch))


def _articles(path: Path) -> list[list[Paragraph]]:
    return [article["paragraphs"] for article in json.loads(path.read_bytes())["data"]]


def _lay_out(texts: Sequence[str], folder: Path) -> str:
    """Names are searched too, so they say nothing."""
    folder.mkdir(parents=True)
    for number, text in enumerate(texts):
        (folder / f"p{number:05}.txt").write_text(text, encoding="utf-8")
    return str(folder)


def _quality(articles: list[list[Paragraph]], scratch: Path) -> None:
    paragraphs = [paragraph for article in articles for paragraph in article]
    whole = _lay_out([p["context"] for p in paragraphs], scratch / "whole")
    print("  as asked:", _score(cyclic(), paragraphs, whole))
    half = _lay_out([p["context"] for article in articles[::2] for p in article], scratch / "half")
    absent = [paragraph for article in articles[1::2] for paragraph in article]
    print("  article left out of the folder:", _score(cyclic(), absent, half, only="no answer"))
    mistyped = _mistyped(paragraphs[::3])
    for graph in (linear, cyclic):
        print(f"  with a typing slip, {graph.__name__}:", _score(graph(), mistyped, whole, step=3))


def _score(graph: Any, paragraphs: list[Paragraph], folder: str, step: int = 1, only: str = "") -> str:
    counts, cases = Counter[str](), 0
    for number, paragraph in enumerate(paragraphs):
        for case in paragraph["qas"]:
            result = graph.invoke({"question": case["question"], "folder": folder})
            paths, answer = [source["path"] for source in result["sources"]], result["answer"] or ""
            right = f"p{number * step:05}.txt"
            counts["recall@1"] += paths[:1] == [right]
            counts["recall@5"] += right in paths
            counts["contains the expected"] += any(clean(a["text"]) in answer for a in case["answers"])
            counts["no answer"] += not answer
            counts["words an answer"] += len(answer.split())
            cases += 1
    shown = (f"{name} {n / cases:.3f}" for name, n in counts.items() if only in name)
    return f"{cases} questions, {', '.join(shown)}"


def _mistyped(paragraphs: list[Paragraph]) -> list[Paragraph]:
    """Each question, with two neighbouring letters of its longest word swapped."""
    chance = random.Random(0)

    def slip(question: str) -> str:
        word = max(question.rstrip("?").split(), key=len)
        at = chance.randrange(1, max(2, len(word) - 1))
        return question.replace(word, word[:at] + word[at : at + 2][::-1] + word[at + 2 :], 1)

    return [{"qas": [{**case, "question": slip(case["question"])} for case in p["qas"]]} for p in paragraphs]


def _speed(paragraphs: list[Paragraph], files: int, scratch: Path) -> None:
    texts = [f"{paragraphs[n % len(paragraphs)]['context']} Copy {n}." for n in range(files)]
    folder = _lay_out(texts, scratch / "many")
    questions = [p["qas"][0]["question"] for p in random.Random(0).choices(paragraphs, k=10)]
    first, *later = (_timed(folder, question, scratch / "runs.db") for question in questions)
    wall, cpu = map(statistics.median, zip(*later, strict=True))
    print(f"{files:,} files, load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    print(f"  first question: {first[0]:.2f} s, {first[1]:.2f} s of CPU")
    print(f"  later ones, median of {len(later)}: {wall:.2f} s, {cpu:.2f} s of CPU")


def _timed(folder: str, question: str, db: Path) -> tuple[float, float]:
    """The whole command, from the start of its process."""
    cpu, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    command = [sys.executable, "-m", "retoma", "ask", "--db", str(db), "--", folder, question]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


if __name__ == "__main__":
    main()
