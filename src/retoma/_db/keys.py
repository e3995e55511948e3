"""The keys that values are sealed with, and where they come from.

`AesKey` is AES-256-GCM. Random nonces would limit it to 2**32 values, which a busy journal can pass. So each
value has a key of its own: the HMAC-SHA-256 of a random salt, which is stored with it.

Nothing here puts a key, or a part of one, in a message. `cryptography` is imported only when there is a key.
"""

from __future__ import annotations

import binascii
import os
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any

from retoma._common.reporting import install_hint
from retoma.errors import EncryptionKeyError

VARIABLE = "RETOMA_ENCRYPTION_KEYS"
LANGGRAPH_VARIABLE = "LANGGRAPH_AES_KEY"
ID_BYTES = 4
_KEY_BYTES = 32
_SALT_BYTES = 16
_NONCE = bytes(12)  # no key is used twice
_FROM_URL_SAFE = str.maketrans("-_", "+/")
_HOW_TO_MAKE_ONE = "Make one with `openssl rand -base64 32`, and separate several by commas."


class Key(ABC):
    id: bytes
    """Stored with each value, so that a key which is missing is not taken for damage."""

    @abstractmethod
    def encrypt(self, data: bytes, place: bytes) -> bytes: ...

    @abstractmethod
    def decrypt(self, data: bytes, place: bytes) -> bytes | None:
        """None if it has been changed, or was encrypted for another place."""


class AesKey(Key):
    def __init__(self, secret: bytes) -> None:
        import hmac

        try:
            from cryptography.exceptions import InvalidTag
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        except ImportError as error:
            raise EncryptionKeyError(
                f"An encryption key needs the cryptography package. {install_hint('encryption')}"
            ) from error
        self.id = hmac.digest(secret, b"id", "sha256")[:ID_BYTES]

        def cipher_for(salt: bytes) -> AESGCM:
            return AESGCM(hmac.digest(secret, b"value" + salt, "sha256"))

        self._cipher_for = cipher_for
        self._refusal = InvalidTag

    def encrypt(self, data: bytes, place: bytes) -> bytes:
        salt = os.urandom(_SALT_BYTES)
        return salt + self._cipher_for(salt).encrypt(_NONCE, data, place)

    def decrypt(self, data: bytes, place: bytes) -> bytes | None:
        try:
            return self._cipher_for(data[:_SALT_BYTES]).decrypt(_NONCE, data[_SALT_BYTES:], place)
        except self._refusal:
            return None


class CipherKey(Key):
    """A cipher of the user's, with the `encrypt` and `decrypt` that LangGraph asks for.

    It takes no associated data, so a digest of the place and the value is encrypted along with the value.
    Nor can it say which key it has, so whatever it fails to open counts as a wrong key.
    """

    id = b"user"

    def __init__(self, cipher: Any) -> None:
        self._cipher = cipher

    def encrypt(self, data: bytes, place: bytes) -> bytes:
        try:
            name, encrypted = self._cipher.encrypt(_sha256(place + data) + data)
            return b"\0".join([name.encode(), encrypted])
        except Exception as error:
            raise self._failure("encrypt") from error

    def decrypt(self, data: bytes, place: bytes) -> bytes:
        name, _, encrypted = data.partition(b"\0")
        try:
            opened = bytes(self._cipher.decrypt(name.decode(), encrypted))
        except Exception as error:
            raise self._failure("decrypt") from error
        digest, value = opened[:32], opened[32:]
        if digest != _sha256(place + value):
            raise self._failure("decrypt")
        return value

    def _failure(self, verb: str) -> EncryptionKeyError:
        return EncryptionKeyError(
            f"The cipher {type(self._cipher).__name__} of the EncryptedSerializer could not {verb} a value. "
            "Check that it has the key which wrote the database."
        )


def from_langgraph(secret: bytes, where: str) -> AesKey:
    """One of 32 bytes is the same key as its base64 in our own variable."""
    if not isinstance(secret, bytes) or len(secret) not in (16, 24, _KEY_BYTES):
        raise EncryptionKeyError(f"{where} must be 16, 24 or 32 bytes long.")
    return AesKey(secret)


def of_serializer(serde: object) -> Key | None:
    """The key of an `EncryptedSerializer`, ours or LangGraph's own. None for anything else."""
    cipher = getattr(serde, "cipher", None)
    return cipher if cipher is None or isinstance(cipher, Key) else CipherKey(cipher)


def from_environment() -> tuple[Key, ...]:
    return _parse(os.environ.get(VARIABLE, ""), os.environ.get(LANGGRAPH_VARIABLE, ""))


@lru_cache(maxsize=1)
def _parse(ours: str, langgraphs: str) -> tuple[Key, ...]:
    listed = ours.strip().removesuffix(",").split(",") if ours.strip() else []
    keys = [AesKey(_decode(text.strip(), number)) for number, text in enumerate(listed, 1)]
    if langgraphs:
        keys.append(from_langgraph(os.fsencode(langgraphs), LANGGRAPH_VARIABLE))
    return tuple(keys)


def _decode(text: str, number: int) -> bytes:
    standard = text.translate(_FROM_URL_SAFE).rstrip("=")
    try:
        secret = binascii.a2b_base64(standard + "=" * (-len(standard) % 4), strict_mode=True)
    except ValueError:
        raise EncryptionKeyError(f"Key {number} of {VARIABLE} is not base64. {_HOW_TO_MAKE_ONE}") from None
    if len(secret) != _KEY_BYTES:
        raise EncryptionKeyError(
            f"Key {number} of {VARIABLE} is the base64 of {len(secret)} bytes, and must be of {_KEY_BYTES} "
            f"bytes. {_HOW_TO_MAKE_ONE}"
        )
    return secret


def _sha256(data: bytes) -> bytes:
    from hashlib import sha256

    return sha256(data).digest()
