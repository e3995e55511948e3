"""The scripted provider, as the real SDKs see it."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest
from support.provider import Failure, Provider, Reply, ToolCall

ASK = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
ANSWER = Reply(
    "Let me look.", tool_calls=[ToolCall("find", {"q": "two words"})], input_tokens=7, output_tokens=3
)


def anthropic_message(provider, streamed):
    messages = provider.anthropic().messages
    if not streamed:
        return messages.create(**ASK)
    with messages.stream(**ASK) as stream:
        return stream.get_final_message()


@pytest.mark.parametrize("streamed", [False, True])
def test_anthropic_reads_text_tools_and_usage(streamed):
    with Provider(ANSWER) as provider:
        message = anthropic_message(provider, streamed)
    text, tool = message.content
    assert (text.text, tool.name, tool.input) == ("Let me look.", "find", {"q": "two words"})
    assert (message.stop_reason, message.usage.input_tokens, message.usage.output_tokens) == (
        "tool_use",
        7,
        3,
    )


@pytest.mark.parametrize("streamed", [False, True])
def test_openai_reads_text_tools_and_usage(streamed):
    with Provider(ANSWER) as provider:
        completions = provider.openai().chat.completions
        if streamed:
            with completions.stream(**ASK, stream_options={"include_usage": True}) as stream:
                completion = stream.get_final_completion()
        else:
            completion = completions.create(**ASK)
    (choice,) = completion.choices
    function = choice.message.tool_calls[0].function
    assert (choice.message.content, choice.finish_reason) == ("Let me look.", "tool_calls")
    assert (function.name, json.loads(function.arguments)) == ("find", {"q": "two words"})
    assert completion.usage.total_tokens == 10


def test_a_stream_can_end_with_no_stop_reason():
    with Provider(Reply("Half an", fault="no_stop")) as provider:
        assert anthropic_message(provider, streamed=True).stop_reason is None
        chunks = provider.openai().chat.completions.create(**ASK, stream=True)
        assert {chunk.choices[0].finish_reason for chunk in chunks} == {None}


def test_async_clients_follow_the_script_and_its_last_item_repeats():
    async def talk(provider):
        async with provider.async_anthropic() as claude, provider.async_openai() as gpt:
            with pytest.raises(anthropic.OverloadedError):
                await claude.messages.create(**ASK)
            return await claude.messages.create(**ASK), await gpt.chat.completions.create(**ASK)

    with Provider(Failure(529), lambda request: Reply(f"{request.api} {request.number}")) as provider:
        message, completion = asyncio.run(talk(provider))
    assert (message.content[0].text, completion.choices[0].message.content) == ("anthropic 2", "openai 3")


def test_a_reply_is_held_until_its_event_is_set():
    release = threading.Event()
    with ThreadPoolExecutor() as pool, Provider(Reply("Late", hold=release), Reply("Prompt")) as provider:
        held = pool.submit(anthropic_message, provider, streamed=False)
        (request,) = provider.wait_for(1)
        assert request.body["messages"] == ASK["messages"]
        assert anthropic_message(provider, streamed=False).content[0].text == "Prompt"
        assert not held.done()
        release.set()
        assert held.result().content[0].text == "Late"


def test_a_mistake_in_the_script_fails_the_test():
    with (
        pytest.raises(KeyError, match="absent"),
        Provider(lambda request: request.body["absent"]) as provider,
        pytest.raises(anthropic.APIConnectionError),
    ):
        anthropic_message(provider, streamed=False)
