"""What the engine needs to know of a channel. A channel keeps this private, since users hold it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from retoma.channels.base import BaseChannel


class ChannelRules(NamedTuple):
    merge: Callable[[Any, list[Any]], Any]  # from the old value and one step's writes, the new value
    is_plain: bool  # the new value is the last write
    reduces: bool  # the new value depends on the old one
    is_tracked: bool  # the value is stored
    is_fleeting: bool  # a step that does not write it clears it
    is_exclusive: bool  # two writes in one step are a mistake


def rules_of(channel: BaseChannel) -> ChannelRules:
    is_plain = type(channel)._merge is BaseChannel._merge
    return ChannelRules(
        channel._merge, is_plain, channel._reduces, channel._tracked, channel._fleeting, channel._exclusive
    )


def agree(first: BaseChannel, second: BaseChannel) -> bool:
    return first._agrees_with(second)
