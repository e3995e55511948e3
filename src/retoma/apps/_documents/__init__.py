"""The one document reader that the applications share: from paths to clean passages that can be cited."""

from retoma.apps._documents.files import read_document, stamp
from retoma.apps._documents.finding import Found, find_files
from retoma.apps._documents.model import Document, Passage, Unreadable

__all__ = ["Document", "Found", "Passage", "Unreadable", "find_files", "read_document", "stamp"]
