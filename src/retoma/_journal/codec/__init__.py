"""Values to bytes and back, exactly. This is a storage format: add to it, never change it.

A value is one msgpack object. None, bool, float, 64-bit int, str (UTF-8, lone surrogates passed
through), bytes, list and dict are written as msgpack writes them. Any other type is an array:

    [marker, *payload]

The marker is an ext of length zero whose code is a tag (the bytes c7 00 TAG), and the payload is more
values of this same format. So arrays, maps and strings are the only structure there is, and a patch
can be found and applied with no knowledge of types. `tags.Tag` lists every tag with its payload.

    tags         the tags, and the refusal that every rule raises
    standard     rules for the standard library's value types
    objects      rules for dataclasses, named tuples, enums and registered classes
    models       rules for pydantic models and LangChain's messages
    arrays       rules for numpy
    classes      how a class is named, and found again
    rules        which rule a type or a tag gets; `register_type`
    walker       the careful encoder, in Python, which knows where in a value it is
    wire         `encode` and `decode`, at the speed of msgpack's C code
    plain        stored values as JSON data, for tools without the user's classes
    hashing      `fingerprint`
    imprints     `imprint`, to see quickly whether a chat has changed
"""

from retoma._journal.codec.classes import note_types
from retoma._journal.codec.hashing import fingerprint
from retoma._journal.codec.imprints import imprint
from retoma._journal.codec.plain import decode_plain, to_plain
from retoma._journal.codec.rules import register_type
from retoma._journal.codec.wire import MAX_VALUE_BYTES, decode, encode, encode_for

__all__ = [
    "MAX_VALUE_BYTES",
    "decode",
    "decode_plain",
    "encode",
    "encode_for",
    "fingerprint",
    "imprint",
    "note_types",
    "register_type",
    "to_plain",
]
