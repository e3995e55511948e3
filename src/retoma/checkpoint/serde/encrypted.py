"""LangGraph's way to ask for encryption. Here it only carries a key: the format stays retoma's own."""

from __future__ import annotations

import os
from typing import Any, Self

from retoma._db import keys
from retoma.errors import EncryptionKeyError

__all__ = ["EncryptedSerializer"]


class EncryptedSerializer:
    """Give it as `serde=` to a saver or a cache. Its key writes, and those of the environment also read.

    `cipher` has `encrypt(data) -> (name, encrypted)` and `decrypt(name, encrypted) -> data`.
    """

    def __init__(self, cipher: Any, serde: None = None) -> None:
        if serde is not None:
            raise TypeError(
                "An EncryptedSerializer takes no serde=: values are stored by retoma's own codec. "
                "Teach it a type with retoma.register_type."
            )
        if not all(callable(getattr(cipher, name, None)) for name in ("encrypt", "decrypt")):
            raise TypeError(
                f"An EncryptedSerializer takes a cipher, not {type(cipher).__name__}. "
                "For a key, use EncryptedSerializer.from_pycryptodome_aes(key=...)."
            )
        self.cipher = cipher

    @classmethod
    def from_pycryptodome_aes(cls, serde: None = None, *, key: bytes | None = None, mode: Any = None) -> Self:
        """With `key`, or else LANGGRAPH_AES_KEY. It needs no PyCryptodome, and the mode is always GCM."""
        if key is not None:
            return cls(keys.from_langgraph(key, "The key of an EncryptedSerializer"), serde)
        if not (text := os.environ.get(keys.LANGGRAPH_VARIABLE)):
            raise EncryptionKeyError(f"{keys.LANGGRAPH_VARIABLE} is not set. Set it, or give key=.")
        return cls(keys.from_langgraph(os.fsencode(text), keys.LANGGRAPH_VARIABLE), serde)
