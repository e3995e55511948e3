"""What `ask` says in its own words, in the language of the question."""

from __future__ import annotations

from retoma.apps._documents.language import LANGUAGES, Language

_SAYINGS = {  # in the order of LANGUAGES
    "line": ("line", "linha"),
    "page": ("page", "página"),
    "paragraph": ("paragraph", "parágrafo"),
    "cell": ("cell", "célula"),
    "partial": (
        "The documents match only a part of the question.",
        "Os documentos correspondem só a uma parte da pergunta.",
    ),
    "lacks": ("The passage quoted does not mention: {words}.", "O trecho citado não menciona: {words}."),
    "words_only": ("Searched by words alone. {reason}", "A busca foi só por palavras. {reason}"),
    "changed": (
        "A source changed since the search. Ask again.",
        "Uma fonte mudou depois da busca. Pergunte de novo.",
    ),
    "spent": ("The budget of {limit}={allowed:g} ran out.", "O orçamento de {limit}={allowed:g} acabou."),
    "spent_searching": ("The budget ran out before the search did.", "O orçamento acabou antes da busca."),
    "unchecked": ("The model's citations did not check out.", "As citações do modelo não conferem."),
    "cut": (
        "The model reached its limit of output, so the answer may be cut short.",
        "O modelo chegou ao seu limite de saída, e a resposta pode estar cortada.",
    ),
    "declined": ("The model found no answer in the sources.", "O modelo não achou resposta nas fontes."),
    "quoted": ("This draft quotes the documents.", "Este rascunho cita os documentos."),
    "unknown_source": (
        "It cited [{number}], which is not one of the sources.",
        "O texto cita [{number}], que não é uma das fontes.",
    ),
    "unrelated": (
        "It has nothing in common with the sources that it cites.",
        "O texto não tem nada em comum com as fontes que cita.",
    ),
    "uncited": ("It cites no source.", "O texto não cita nenhuma fonte."),
    "figures": (
        "The answer has figures that its sources do not: {figures}.",
        "A resposta tem números que as fontes não têm: {figures}.",
    ),
    "no_word": (
        "The answer shares no word with source [{number}], which it cites.",
        "A resposta não tem nenhuma palavra em comum com a fonte [{number}], que ela cita.",
    ),
    "choose": (
        'Answer with "approve", "reject" or {{"edit": "the new text"}}.',
        'Responda com "aprovar", "rejeitar" ou {{"edit": "o novo texto"}}.',
    ),
    "unused_edit": ("The edit was not used. {problem}", "A edição não foi usada. {problem}"),
}


def say(key: str, language: Language, **values: object) -> str:
    return _SAYINGS[key][LANGUAGES.index(language)].format(**values)


def place(english: str, language: Language) -> str:
    """Such as "linha 12" for "line 12"."""
    unit, _, number = english.partition(" ")
    return f"{say(unit, language)} {number}" if unit in _SAYINGS else english
