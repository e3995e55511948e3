"""Making exercises: sums and algebra from a seed, and sentences of the material with a word left out."""

from __future__ import annotations

import re
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from retoma.apps._documents.language import Language, sentences
from retoma.apps._index import Hit
from retoma.apps._index.terms import term, terms
from retoma.apps.tutor._text import fold
from retoma.apps.tutor._words import Words

GAP = "_____"
_SHORTEST_GAP, _LONGEST_SENTENCE = 4, 300


class Skill(NamedTuple):
    named: str
    """Matches the topics that mean it."""
    signs: str
    """Matches the problems that use it."""
    make: Callable[[Random], str]
    """A problem for the calculator or, if it starts with a word, for algebra."""


def _plus(number: int, unknown: str = "") -> str:
    return f" {'-' if number < 0 else '+'} {'' if unknown and abs(number) == 1 else abs(number)}{unknown}"


def _quadratic(chance: Random) -> str:
    first, second = chance.sample(range(1, 9), 2)
    first *= chance.choice((1, -1))
    return f"x^2{_plus(-first - second, 'x')}{_plus(first * second)}"


def _equation(chance: Random) -> str:
    a, x, b = chance.randint(2, 9), chance.randint(2, 12), chance.choice((1, -1)) * chance.randint(1, 15)
    return f"solve {a}x{_plus(b)} = {a * x + b}"


def _fractions(chance: Random) -> str:
    first, second = chance.sample((2, 3, 4, 5, 6, 8), 2)
    return f"{chance.choice((1, first - 1))}/{first} + {chance.choice((1, second - 1))}/{second}"


def _digit(chance: Random) -> int:
    return chance.randint(2, 9)


# The first that matches is taken, so the narrower come first.
SKILLS = {
    "derivatives": Skill(
        r"\bderiv|differentia",
        "^derive|^second",
        lambda c: f"derive {_digit(c)}x^{_digit(c)} + {_digit(c)}x",
    ),
    "factoring": Skill(r"\bfatora|\bfactor(?:ing|i[sz])", "^factor", lambda c: f"factor {_quadratic(c)}"),
    "quadratics": Skill(
        r"bhaskara|quadratic|(?:segundo|2\S?) grau", r"^solve.*\^\(?2", lambda c: f"solve {_quadratic(c)} = 0"
    ),
    "equations": Skill(r"\bequa(?:[cs]+[ao]|tion)|algebra|(?:primeiro|1\S?) grau", "^solve", _equation),
    "fractions": Skill(r"\bfra(?:cao|coes|ction)", "^[^a-z]*/", _fractions),
    "simplifying": Skill(
        r"simplif|expan[ds]|distribut|polinom|polynom",
        "^simplify|^expand",
        lambda c: f"simplify {_digit(c)}(x + {_digit(c)}) + {_digit(c)}x",
    ),
    "percentages": Skill(
        r"p[oe]rcent|desconto|discount", "%", lambda c: f"{5 * _digit(c)}% of {20 * c.randint(2, 15)}"
    ),
    "powers": Skill(
        r"\bpotencia(?!l)|expoente|\bpowers|exponent", r"\^", lambda c: f"{_digit(c)}^{c.randint(2, 3)}"
    ),
    "roots": Skill(r"\braiz|radicia|\broots?\b", "[√∛]", lambda c: f"√{c.randint(4, 20) ** 2}"),
    "division": Skill(
        r"\bdivi(?:sao|soes|sions?|dir|ding)$",
        "[/÷]",
        lambda c: f"{(n := _digit(c)) * c.randint(6, 25)} ÷ {n}",
    ),
    "multiplication": Skill(
        r"multipl(?:ica|y)|tabuada|times table", "[×*]", lambda c: f"{c.randint(3, 12)} × {_digit(c)}"
    ),
    "decimals": Skill(r"\bdecima", r"\.", lambda c: f"{_digit(c)}.{_digit(c)} + {_digit(c)}.{_digit(c)}5"),
    "subtraction": Skill(r"\bsubtra|negativ", "-", lambda c: f"{c.randint(100, 400)} - {c.randint(11, 99)}"),
    "addition": Skill(
        r"\bsomar?s?\b|adicao|addition", r"\+", lambda c: f"{c.randint(25, 400)} + {c.randint(11, 99)}"
    ),
    "arithmetic": Skill(
        r"\bmat(?:hs?\b|h?em)|\bcontas?\b|\barit|express\w+ numeric",
        ".",
        lambda c: f"{_digit(c)} + {_digit(c)} × {_digit(c)}",
    ),
}


def skill_named(topic: str) -> str | None:
    return next((name for name, skill in SKILLS.items() if re.search(skill.named, fold(topic))), None)


def skill_used(problem: str) -> str:
    return next(name for name, skill in SKILLS.items() if re.search(skill.signs, problem))


class Gapped(NamedTuple):
    question: str
    word: str
    sentence: str
    hit: Hit


def gapped(hits: list[Hit], topic: str) -> list[Gapped]:
    """The statements of these passages, each less its longest word other than the topic's."""
    found = []
    for hit in hits:
        for passage in hit.passages:
            if passage.kind not in ("prose", "item") or passage.role == "exercise":
                continue
            for sentence in sentences(passage.text):
                is_a_statement = sentence.endswith(".") and len(sentence) <= _LONGEST_SENTENCE
                if is_a_statement and (word := _key_word(sentence, topic, hit.language)):
                    found.append(Gapped(re.sub(rf"\b{word}\b", GAP, sentence), word, sentence, hit))
    # A sentence that opens with the topic says something of it. Another may only mention it.
    central = [one for one in found if _opens_with(one.sentence, topic, one.hit.language)]
    return central or found


def _opens_with(sentence: str, topic: str, language: Language) -> bool:
    return not set(terms(sentence, language)[:1]).isdisjoint(terms(topic, language))


def _key_word(sentence: str, topic: str, language: Language) -> str | None:
    given = terms(topic, language)
    candidates = [
        sentence[word.start : word.end]
        for word in Words(sentence).own
        if len(word.text) >= _SHORTEST_GAP
        and term(word.text, language) not in given
        and not word.text.endswith(("mente", "ly"))
    ]
    return max(candidates, key=len) if len(candidates) > 1 else None
