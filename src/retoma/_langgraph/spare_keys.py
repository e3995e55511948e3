"""Keys that libraries write whether or not the state has them, and count on being dropped.

A dropped key usually gets a warning. These get none, since no user wrote them, and none could stop them.
They are named one by one: any other key, such as a front end's own, is still reported.
"""

from __future__ import annotations

from functools import partial

from retoma._common.importing import after_import
from retoma._engine.results import SPARE_KEYS
from retoma.constants import START

_BY_LIBRARY = {  # who writes them, where START is the input or an edit; then the keys
    "ag_ui_langgraph": (
        START,
        "ag-ui command copilotkit inject_a2_u_i_tool node_name stream_subgraphs tools",
    ),
    "trustcall": ("extract_updates", "removal_schema"),  # which langmem is built on
}


def allow_spare_keys() -> None:
    for library, (writer, keys) in _BY_LIBRARY.items():
        after_import(library, partial(SPARE_KEYS.update, [(writer, key) for key in keys.split()]))
