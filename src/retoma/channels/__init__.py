"""Rules for how a state key takes its writes, used as `Annotated[T, Channel]`."""

from typing import TYPE_CHECKING

from retoma._common.left_out import missing_name
from retoma.channels.base import BaseChannel
from retoma.channels.binop import BinaryOperatorAggregate
from retoma.channels.delta import DeltaChannel
from retoma.channels.ephemeral_value import EphemeralValue
from retoma.channels.last_value import LastValue
from retoma.channels.topic import Topic
from retoma.channels.untracked_value import UntrackedValue

__all__ = [
    "BaseChannel",
    "BinaryOperatorAggregate",
    "DeltaChannel",
    "EphemeralValue",
    "LastValue",
    "Topic",
    "UntrackedValue",
]


if not TYPE_CHECKING:
    __getattr__ = missing_name(__name__)
