"""A history that is read a page at a time does not end early in silence."""

import pytest
from support.driving import config
from support.small_graphs import chain

from retoma._journal import reader
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaError


def test_a_thread_that_goes_between_two_pages_is_an_error(monkeypatch):
    monkeypatch.setattr(reader, "_BYTES_PER_PAGE", 1)
    saver = InMemorySaver()
    app = chain(a=lambda state: None, b=lambda state: None, c=lambda state: None).compile(saver)
    app.invoke({}, config())
    history = app.get_state_history(config())
    next(history)
    next(history)
    saver.delete_thread(config()["configurable"]["thread_id"])
    with pytest.raises(RetomaError, match="pruned or deleted"):
        list(history)
