"""What a clause asks for, told from the senses of its words. Nothing here depends on the conversation."""

from __future__ import annotations

import re

from retoma.apps.tutor._text import fold, pattern
from retoma.apps.tutor._words import Words

# Erasing cannot be undone, so it takes a whole clause in one of these forms, with no slip mended.
_ERASE = r"""(?:esquec(?:a|e|er)|apag(?:ue|a|ar)|limp(?:e|a|ar)|delet(?:e|a|ar)|exclu(?:a|ir)|forget|erase
    |clear|reset|wipe)"""
_MY = r"(?:(?:[oa]s?|tod[oa]s(?: [oa]s)?|toda a|all(?: of)?|the) )?(?:(?:meus?|minhas?|sua|my|your) )?"
_ABOUT_ME = r"(?:sobre mim|de mim|a meu respeito|about me|of me|on me)"
_KNOWN = r"(?:(?:o )?que (?:voce )?(?:sabe|lembra)|(?:what |that )?(?:do )?you (?:know|remember))"
_I_AM = r"(?:i'?m|i am)(?: still| really| also)?"

_ERASURES = {
    "all": pattern(
        rf"""/(?:forget|esquecer)|me esquec[ae]|{_ERASE}(?: me|-me| {_ABOUT_ME}| {_KNOWN}(?: {_ABOUT_ME})?
        | (?:tudo|everything|all|{_MY}(?:memoria|dados|historico|memory|data|history))
        (?: {_KNOWN})?(?: {_ABOUT_ME})?)"""
    ),
    "name": pattern(rf"{_ERASE} {_MY}(?:nome|name)"),
    "difficulties": pattern(rf"{_ERASE} {_MY}(?:dificuldades?|difficult(?:y|ies))"),
    "topics": pattern(rf"{_ERASE} {_MY}(?:assuntos|topicos|temas|topics)"),
    "mistakes": pattern(rf"{_ERASE} {_MY}(?:erros|mistakes)"),
    "last_result": pattern(rf"{_ERASE} {_MY}(?:(?:ultimo )?resultado|(?:last )?result)"),
}
_POLITELY = re.compile(
    r"^(?:(?:voce )?(?:pode|poderia)|(?:can|could|would) you|pfv?r?|pls|prof) | (?:pfv?r?|pls)$"
)
_NAME = pattern(
    rf"""(?:(?:o )?meu nome e|(?:eu )?me chamo|chamo-me|(?:pode )?me cham(?:e|a|ar) de
    |my name(?: is|'s)|call me
    |(?P<loosely>(?:eu )?sou(?: [oa])?|aqui e [oa]
    |{_I_AM})) (?P<name>[^\W\d_][\w'.-]*(?: (?!e |and )[^\W\d_][\w'.-]*){{,4}})
    (?(loosely)|(?:(?:,| e| and) .*)?)"""
)
_HOW_TO_ERASE = pattern(rf"{_ERASE}(?: isso| it| that)?|(?:como|how)\b.* {_ERASE} {_MY}(?:memor|dad|data)\w*")
_GREETING = pattern(
    r"""\b(?:bo[ma] (?:dia|tarde|noite)|good (?:morn|aftern|even)|tudo (?:bem|bom|certo)
    |como (?:vai|(?:voce )?(?:es)?ta\b)|how(?: are you|'?s it going)|what'?s up)|^ai$"""
)
_PARTING = re.compile(r"\bate (?:logo|mais|amanha)|\bsee y|good night")
_LAUGH = re.compile(r"kk|haha|\b(?:lol|rs+|aff+)\b")
# A request with no question word: "can I use a calculator", "me dá a definição".
_REQUEST = pattern(
    r"""^(?:can|could|would|should|do|does|must|will) |\b(?:me d[ae]|give me|precis[oa] d|need (?:an?|the)\b)
    |\b(?:sobre|about|posso|devo|tenho que|lembra|remind)\b"""
)
_LONGEST_TOPIC = 6  # words
_A_SUM = re.compile(r"[0-9x)] ?[-+*/^=%x]|(?:exercicio|exercise|questao|question) [0-9]")


def mentions_erasing(message: str) -> bool:
    return pattern(rf"\b{_ERASE}\b").search(fold(message)) is not None


def _capitalised(name: str) -> str:
    parts = name.split()
    return " ".join(
        p.title() if p.islower() and p not in ("da", "de", "do", "das", "dos") else p for p in parts
    )


def part_to_erase(words: Words) -> str | None:
    text = _POLITELY.sub("", words.text)
    return next((part for part, form in _ERASURES.items() if form.fullmatch(text)), None)


def asks_how_to_erase(words: Words) -> bool:
    return _HOW_TO_ERASE.fullmatch(words.text) is not None


def name_given(words: Words) -> str | None:
    greeting = re.match(r"(?:(?:oi+|ola|hi|hello|hey),? )?", words.text)
    if not (found := _NAME.fullmatch(words.text, greeting.end() if greeting else 0)):
        return None
    name = words.clause[slice(*found.span("name"))]
    is_a_name = name == _capitalised(name) and not name.isupper()  # "I'm Ana", but not "I'm tired"
    return _capitalised(name) if is_a_name or not found["loosely"] else None


def fact_told(words: Words) -> str | None:
    """The kind of fact, if the student says that they find something hard, understand it or study it."""
    if words.says(r"\bquero estudar"):
        return "topic"
    if words.has("question", "ask") or has_a_sum(words) or len(words.own) > _LONGEST_TOPIC:
        return None
    is_denied = words.has("not")
    is_own = words.has("i") or words.says(r"^(?:ja |ainda |nao )*(?:entendi|aprendi|estudando)")
    if is_own and words.says(r"not good|nao sou bo"):
        return "difficulty"
    if words.has("hard") and (is_own or words.says(r"\b(?:e|sao|is|are) (?:\w+ )?(?:dific|hard|diff)")):
        return "understood" if is_denied else "difficulty"
    if is_own and words.has("understand") and not is_denied and not words.says(r"\bg[eo]t\b|\bconsig"):
        return "understood"
    return "topic" if is_own and words.has("studying") else None


def asks_for_memory(words: Words) -> bool:
    if words.has("memory") and not words.has("question"):
        return True
    if words.has("last") and words.has("compute", "solution"):
        return True
    if words.has("know") and words.says(r"lembra|remember|\bmim\b|about me|que voce sabe$"):
        return not words.has("not")
    is_asked = words.has("question", "ask", "know") and not words.has("not", "pointer")
    is_kept = words.has("memory", "name", "hard", "studying", "wrong") or words.says("quem sou|who am")
    return is_asked and is_kept and words.has("i", "studying")


def asks_about_the_tutor(words: Words) -> bool:
    if words.has("thanks", "pointer", "steps") or words.says(_GREETING):
        return False
    return words.has("help") or words.says(r"(?:quem|who|que|what) .*\b(?:voce|you)\b|(?:seu|your) n")


def wants_an_example(words: Words) -> bool:
    return words.has("example") and not has_a_sum(words) and not words.says(r".(?:por|for) ex")


def wants_an_exercise(words: Words) -> bool:
    if has_a_sum(words) or words.has("hint", "solution") or is_confused(words):
        return False
    if len(words.own) > _LONGEST_TOPIC:
        return False
    if words.says(r"\btest me\b|\bme (?:teste|pergunt[ae])\b"):
        return True
    is_for_me = words.has("give", "i", "you")
    if words.has("question") and (words.is_defining or not is_for_me):  # "why is exercise good?"
        return False
    # "Question" and "problem" have other uses, as in "I have a question", so they need a verb.
    is_requested = (
        (words.has("give") or words.says(r"\bme\b"))
        and not words.has("help", "ask")
        and not words.says(r"\b(?:tenho|have|can i ask|posso)\b")
    )
    is_a_task = words.has("task") or words.says(r"\b(?:uma|an|outra|another) equa")
    return words.has("exercise") or (is_a_task and (is_requested or wants_one_more(words)))


def wants_one_more(words: Words) -> bool:
    return words.has("another") or words.says(r"\b(?:mais uma?|one more)\b")


def wants_to_review(words: Words) -> bool:
    if words.has("wrong"):
        return words.has("review") or words.says(r"\b(?:go over|redo|retry|refaz\w+|de novo|again)\b")
    return words.has("review") and not words.has("question")


def wants_the_solution(words: Words) -> bool:
    return words.has("solution", "solve") or words.says("give up")


def is_confused(words: Words) -> bool:
    return words.has("lost") or (words.has("not") and words.has("understand", "know")) or words.says("sei la")


def wants_explaining(words: Words) -> bool:
    asks_how = words.says(r"\b(?:como|how|why|por ?que)\b") and not words.has("light")
    return (
        words.has("more", "steps", "wrong") or words.says("expl") or (asks_how and not words.says(_GREETING))
    )


def has_a_sum(words: Words) -> bool:
    return words.says(_A_SUM)


def is_a_request(words: Words) -> bool:
    return words.has("question", "ask", "help", "review") or words.says(_REQUEST)


def small_talk(words: Words) -> str | None:
    """The phrase that answers a clause which asks for nothing."""
    is_a_greeting = words.has("hello") or words.says(_GREETING)
    is_social = is_a_greeting or words.has("thanks", "bye")
    if is_a_request(words) and words.names_a_subject:
        return None
    if is_a_request(words) and not is_social and (words.asked_about or words.has("pointer", "light")):
        return None  # "what is memory?", "what is it for?"
    if words.has("bye") or words.says(_PARTING):
        return "goodbye"
    if words.has("thanks"):
        return "thanks"
    # A subject alone is a question. One that is said of "I" or "you", or with a laugh, is a remark.
    if words.names_a_subject and not (words.has("i", "you") or words.says(_LAUGH)):
        return None
    return "hello" if is_a_greeting else "ok"
