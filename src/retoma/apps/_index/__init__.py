"""The search index that the applications share: from a folder and a question to passages that can be cited.

with Index(folder) as index:
    contents = index.update()  # reads only the files that changed
    hits = index.search(question)
    quotes = index.quotes(question, hits)  # the offline answer; empty when there is no evidence

A file is cut into excerpts (`cutting`), whose terms and vectors are stored (`updating`, `vectors`). A search
reads the `question`, scores the candidates (`ranking`) and decides which to trust (`evidence`). Then
`quoting` picks the part that answers, and `layout` sets it as text.
"""

from retoma.apps._index.index import Index
from retoma.apps._index.model import Contents, Excerpt, Hit, IndexUnavailable, Quote, Skipped

__all__ = ["Contents", "Excerpt", "Hit", "Index", "IndexUnavailable", "Quote", "Skipped"]
