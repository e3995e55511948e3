"""What a question is about, without the words that only ask."""

from __future__ import annotations

from retoma.apps._documents.language import Language
from retoma.apps._index.terms import terms
from retoma.apps.tutor._text import fold, pattern

_ASKING = pattern(
    r"""(?:(?:o que (?:e|sao|foi|foram|era|significa|quer dizer|aconteceu(?: em| n[oa])?)
    |quem (?:e|foi|era)
    |qual (?:e )?[oa] (?:definicao|significado|conceito) d[eoa]
    |(?:me )?(?:expli(?:que|ca|car)|ensin(?:e|a|ar))
    |(?:me )?(?:fal|cont)(?:e|a|ar)(?= sobre| mais)|defin[ae]|(?:pesquis|procur)[ae]|busque|resuma
    |como funciona
    |(?:me ajud(?:a|e|ar)|(?:preciso de )?ajuda) (?:com|em)|(?:quero|vamos) (?:aprender|entender|revisar)
    |revisar
    |what(?: is|'?s| are| was| were| does| happened(?: in| on)?)|who (?:is|was|were)|explain(?: to me)?
    |describe
    |(?:tell|teach) me|search(?: for)?|look up|(?:i need )?help(?: me)? with|review|how does(?=.* work$)
    |(?:mais |more )?(?:sobre|about)|melhor|[oa]s?|uma?|an?|the) )*
    (?P<subject>.*?)(?: means?| work)?"""
)
_POINTING = pattern(r"\b(?:d?isso|d?isto|nisso|d?el[ae]s?|it|its|they|them|this|that)\b")


def subject(question: str) -> str:
    text = fold(question).replace("\n", " ")
    found = _ASKING.fullmatch(text)
    return (found and question[found.start("subject") : found.end("subject")].strip(' ?"')) or question


def stands_alone(question: str, language: Language) -> bool:
    """Whether it names its subject, unlike "what is it used for?"."""
    text = fold(subject(question))
    own = terms(_POINTING.sub("", text), language)
    leans = _POINTING.search(text) or pattern(r"^pa?ra que serve|^como (?:funciona|se usa)$").match(text)
    return len(own) > (2 if leans else 0)
