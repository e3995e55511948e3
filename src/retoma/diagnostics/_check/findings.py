"""Every kind of finding, with how bad it is and what to do about it."""

from __future__ import annotations

from dataclasses import dataclass

LEVELS = ("error", "warning", "advice")

_KINDS = {
    "write-conflict": ("error", "Give the key a reducer, or let the nodes write different keys."),
    "whole-state": ("error", "Return only what is new: the reducer adds it to what is there."),
    "endless-cycle": ("error", "Leave the cycle through a router or a Command that can choose END."),
    "stranded-thread": (
        "error",
        "Compile with renamed={'old': 'new'}, or finish the thread on the old code.",
    ),
    "other-version": ("error", "Deploy a version that can take the thread, or finish it on its own."),
    "uneven-merge": ("warning", "Make it a join, as in add_edge([a, b], node), or add it with defer=True."),
    "dead-join": ("warning", "Use separate edges if any one source should do, or defer=True on the node."),
    "no-budget": ("warning", "Compile with budget=Budget(steps=...), or with a limit on calls or dollars."),
    "unreachable": ("warning", "Add an edge to it, or remove it."),
    "undeclared-targets": ("warning", "Pass a path_map, or annotate the router with a Literal return type."),
    "shared-list": ("warning", "Give the subgraph an input_schema without the key, or call it in a node."),
    "secret-field": ("warning", "Pass it in context=, or annotate the key with UntrackedValue."),
    "connection-field": ("warning", "Pass it in context=, or annotate the key with UntrackedValue."),
    "heavy-key": ("warning", "Keep the data elsewhere and a reference in the state, or use UntrackedValue."),
    "plain-function": ("advice", "Call the functions in order, unless a failure would repeat costly work."),
    "cheap-steps": ("advice", 'Merge small nodes, or run with durability="exit" or no checkpointer.'),
    "measure-cycle": ("advice", "Compare it with a linear version: retoma eval TARGET --against LINEAR."),
}


@dataclass(frozen=True)
class Finding:
    code: str
    place: str
    message: str
    location: str | None = None  # file and line

    @property
    def level(self) -> str:
        return _KINDS[self.code][0]

    @property
    def fix(self) -> str:
        return _KINDS[self.code][1]
