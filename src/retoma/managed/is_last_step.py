"""How close the run is to its recursion limit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

__all__ = ["IsLastStep", "RemainingSteps"]


@dataclass(frozen=True)
class Managed:
    read: Callable[[int], object]
    """From the number of steps left under the recursion limit, the field's value."""


RemainingSteps = Annotated[int, Managed(lambda left: left)]
"""How many more steps the recursion limit allows, counting this one."""

IsLastStep = Annotated[bool, Managed(lambda left: left == 1)]
"""True in the last step that the recursion limit allows."""
