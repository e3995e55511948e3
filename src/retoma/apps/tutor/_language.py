"""The language of a message, which is often too short for stop words alone to tell."""

from __future__ import annotations

import re

from retoma.apps._documents.language import Language, detect_language, words
from retoma.apps.tutor._text import fold, in_full

_PORTUGUESE = frozenset(
    words(
        """o os e de da das dos em um uma que qual quais quem quanto quantos quantas como onde quando
        por para pra com meu minha eu voce nao sim sou estou tenho oi ola bom boa obrigado obrigada valeu
        tchau ajuda ajude explique explica fale calcule calcula resolva soma somar subtraia tire multiplique
        multiplica divida dividir dividido eleve elevado vezes mais menos raiz metade dobro triplo dobre
        quadrado cubo fatorial porcento depois agora isso esqueca apague memoria mostre lembra chamo nome
        entendi exemplo dois tres mil sair esquece simplifique arredonde aumente diminua desconto media
        certo errado passo questao exercicio"""
    )
)
_ENGLISH = frozenset(
    words(
        """the is are was of to and what whats who how why when where which my i you it that hi hello hey
        thanks thank bye goodbye please help explain tell calculate compute solve add subtract multiply by
        divided times plus minus root square squared cubed half twice double percent power then now forget
        erase delete memory show remember name call more example two three thousand good morning"""
    )
)


def language_of(message: str) -> Language | None:
    """None when nothing tells, as in "2+2"."""
    message = in_full(message)
    text = fold(message)
    lead = sum((word in _PORTUGUESE) - (word in _ENGLISH) for word in re.findall(r"\b[a-z]+\b", text))
    lead += bool(re.search(r"[ãõçáéíóúâêô]|\bsome [0-9]|r\$", message.lower()))
    if lead:
        return "pt" if lead > 0 else "en"
    return "pt" if detect_language(message) == "pt" else None


def has_decimal_comma(message: str) -> bool:
    return re.search(r"[0-9],(?![0-9]{3}\b)[0-9]", message) is not None
