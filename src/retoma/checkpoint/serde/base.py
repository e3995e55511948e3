"""What an `EncryptedSerializer` asks of a cipher of the user's."""

from typing import Protocol

from retoma._common.left_out import missing_name

__all__ = ["CipherProtocol"]
__getattr__ = missing_name(__name__)


class CipherProtocol(Protocol):
    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        """A name, which `decrypt` is given back, and the encrypted bytes."""

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes: ...
