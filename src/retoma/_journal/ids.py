"""The ids that users see, derived on demand from the keys and sequence numbers that are stored."""

from __future__ import annotations

from _blake2 import blake2b  # hashlib's own, without loading OpenSSL
from functools import lru_cache


def digest(text: str | bytes, size: int = 16) -> str:
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return blake2b(data, digest_size=size).hexdigest()


def public_id(seed: str, key: str) -> str:
    """32 hex digits for a key. The seed tells threads, and the branches of one, apart."""
    return digest(f"{seed}:{key}")


def task_id(seed: str, key: str) -> str:
    return _as_uuid(public_id(seed, key))


def namespace(outer: str, node: str, task: str) -> str:
    return f"{outer}|{node}:{task}" if outer else f"{node}:{task}"


def without_ids(namespace: str) -> str:
    """The names alone, which are the same for every call of a subgraph."""
    return "|".join(part.partition(":")[0] for part in namespace.split("|"))


@lru_cache(maxsize=64)  # each config of a step asks
def checkpoint_id(seq: int, frame: int, at: int) -> str:
    """Sorts by age. The time makes it unknown to every other thread but a copy."""
    return _as_uuid(f"{seq:08x}{frame:08x}{at:016x}")


def checkpoint_place(checkpoint: object) -> tuple[int, int] | None:
    """The sequence number and frame in a checkpoint id, or None if it is not one."""
    digits = str(checkpoint).replace("-", "")
    try:
        return (int(digits[:8], 16), int(digits[8:16], 16)) if len(digits) == 32 else None
    except ValueError:
        return None


def _as_uuid(h: str) -> str:
    return f"{h[:8]}-{h[8:12]}-{h[12:16]}-{h[16:20]}-{h[20:]}"
