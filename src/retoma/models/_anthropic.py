"""ChatAnthropic, made to keep the usage that opens a stream, and to raise an error that came with status 200.

langchain-anthropic reads usage only from a stream's last event. There, compatible servers leave out the
input tokens, and Anthropic's own leaves out how long a cache write lasts, which sets its price.
"""

from __future__ import annotations

from typing import Any

import langchain_anthropic

from retoma.models._replies import OPENING_USAGE


class ChatAnthropic(langchain_anthropic.ChatAnthropic):
    def _make_message_chunk_from_anthropic_event(self, event: Any, **keywords: Any) -> Any:
        made = super()._make_message_chunk_from_anthropic_event(event, **keywords)
        if event.type == "message_start" and made[0] is not None and event.message.usage:
            made[0].response_metadata[OPENING_USAGE] = event.message.usage.model_dump(exclude_none=True)
        return made

    def _format_output(self, data: Any, **keywords: Any) -> Any:
        if error := getattr(
            data, "error", None
        ):  # a gateway's. LangChain would trip over the lack of content
            raise ValueError(error)
        return super()._format_output(data, **keywords)
