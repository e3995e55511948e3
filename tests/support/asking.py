"""A node that calls a model through a real SDK. As a child: `asking.py DB URL SDK CARRIER STREAM`."""

import sys

from support.driving import config
from support.placing import GO, chain, tries
from support.provider import API_KEY

from retoma import effect, open_checkpointer

ATTEMPTS = 3
_REQUEST = {"model": "model", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}


def graph(saver, url, sdk, carrier, stream, *, sdk_retries=0, **policy):
    """`carrier` is what has the policy: the "node", the "effect" or "both"."""
    policy = tries(ATTEMPTS)._replace(**policy)

    def complete():
        options = {"api_key": API_KEY, "max_retries": sdk_retries}
        if sdk == "anthropic":
            from anthropic import Anthropic

            create = (client := Anthropic(base_url=url, **options)).messages.create
        else:
            from openai import OpenAI

            create = (client := OpenAI(base_url=f"{url}/v1", **options)).chat.completions.create
        with client:
            reply = create(**_REQUEST, stream=stream)
            return bool(list(reply) if stream else reply)

    call = effect(complete, retry_policy=None if carrier == "node" else policy, model_call=True)

    def ask(state):
        return {"out": call()}

    return chain(ask, retry_policy=None if carrier == "effect" else policy).compile(saver)


if __name__ == "__main__":
    db, url, sdk, carrier, stream = sys.argv[1:]
    with open_checkpointer(db) as opened:
        graph(opened, url, sdk, carrier, stream == "True", initial_interval=0.01, backoff_factor=100).invoke(
            GO, config()
        )
