"""A scripted server on 127.0.0.1 that the real Anthropic and OpenAI SDKs can talk to.

    with Provider(Failure(529), Reply("Hello")) as provider:
        client = provider.anthropic()          # or .openai(), .async_anthropic(), .async_openai()
        ...
        first, second = provider.wait_for(2)   # or provider.requests
        assert second.at - first.at >= 0.5

Each request takes the next item of the script, and the last item repeats. An item is a `Reply`, a
`Failure`, a `Hangup`, or a function from the `Request` to one of those. A path that ends in `/messages`
is answered in Anthropic's format and any other in OpenAI's chat format, streamed if the request asks.
Another process can use `provider.url` (Anthropic) or `provider.url + "/v1"` (OpenAI) as its base URL.
"""

from __future__ import annotations

import json
import re
import socket
import socketserver
import threading
import time
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from http.server import BaseHTTPRequestHandler

API_KEY = "loopback-key-0123456789"


@dataclass(frozen=True)
class Request:
    """One request, as it arrived."""

    number: int  # from 1
    at: float  # time.monotonic()
    path: str
    headers: dict  # names in lower case
    body: dict  # {} unless it was a JSON object

    @property
    def api(self):
        return "anthropic" if self.path.partition("?")[0].endswith("/messages") else "openai"


@dataclass(frozen=True)
class ToolCall:
    name: str
    args: dict = field(default_factory=dict)
    id: str | None = None  # by default, unique to the request


@dataclass(frozen=True)
class _Item:
    _: KW_ONLY
    headers: dict = field(default_factory=dict)
    hold: threading.Event | None = None  # send nothing until this is set


@dataclass(frozen=True)
class Reply(_Item):
    """A model's answer. `fault` spoils it:

    "overload"  an error event follows the content (a 529 if the request is not streamed)
    "cut"       the connection drops part of the way through the body
    "no_stop"   the body ends cleanly, with no stop reason
    """

    text: str = ""
    _: KW_ONLY
    tool_calls: tuple | list = ()
    input_tokens: int = 10
    output_tokens: int = 5
    usage: dict = field(default_factory=dict)  # further fields, in the provider's own words
    stop_reason: str | None = None  # in the provider's own words; by default it follows the content
    fault: str | None = None

    def __post_init__(self):
        if self.fault not in (None, "overload", "cut", "no_stop"):
            raise ValueError(f"Unknown fault {self.fault!r}.")


@dataclass(frozen=True)
class Failure(_Item):
    """An error status, in the provider's envelope unless `body` (JSON data, str or bytes) is given."""

    status: int
    _: KW_ONLY
    type: str | None = None
    code: str | None = None
    message: str = "Scripted failure."
    body: object = None


@dataclass(frozen=True)
class Hangup(_Item):
    """Close the connection without an answer."""


class Provider:
    """The server, as a context manager. An error in a scripted function is raised on exit."""

    def __init__(self, *script):
        self._script = list(script) or [Reply("Hello.")]
        self._requests, self._errors, self._clients = [], [], []
        self._arrived = threading.Condition()
        self._closing = threading.Event()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._closing.set()
        for client in self._clients:
            client.close()
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
        if self._errors:
            raise self._errors[0]

    @property
    def requests(self):
        """The requests so far, in order of arrival."""
        with self._arrived:
            return list(self._requests)

    def wait_for(self, count, timeout=30):
        """Block until `count` requests have arrived, and return all so far."""
        with self._arrived:
            if not self._arrived.wait_for(lambda: len(self._requests) >= count, timeout):
                raise AssertionError(f"Expected {count} requests; {len(self._requests)} arrived.")
            return list(self._requests)

    def anthropic(self, **options):
        """A client for this server, with its own retries off. The server closes it."""
        from anthropic import Anthropic

        return self._owned(Anthropic(**self._options("", options)))

    def openai(self, **options):
        from openai import OpenAI

        return self._owned(OpenAI(**self._options("/v1", options)))

    def async_anthropic(self, **options):
        """As `anthropic`, but close it yourself, with `async with`."""
        from anthropic import AsyncAnthropic

        return AsyncAnthropic(**self._options("", options))

    def async_openai(self, **options):
        from openai import AsyncOpenAI

        return AsyncOpenAI(**self._options("/v1", options))

    def _options(self, prefix, options):
        return {"base_url": self.url + prefix, "api_key": API_KEY, "max_retries": 0, **options}

    def _owned(self, client):
        self._clients.append(client)
        return client

    def _receive(self, path, headers, body):
        with self._arrived:
            request = Request(len(self._requests) + 1, time.monotonic(), path, headers, body)
            self._requests.append(request)
            self._arrived.notify_all()
        return request

    def _answer(self, request):
        item = self._script[min(request.number, len(self._script)) - 1]
        item = item(request) if callable(item) else item
        while item.hold is not None and not item.hold.wait(0.02):
            if self._closing.is_set():
                return Hangup()
        return item


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client that timed out or was killed
            self.handle_one_request()

    def do_POST(self):
        provider = self.server.provider
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = _json_object(self.rfile.read(int(headers.get("content-length", 0))))
        request = provider._receive(self.path, headers, body)
        try:
            item = provider._answer(request)
            response = None if isinstance(item, Hangup) else _render(item, request)
        except Exception as error:
            provider._errors.append(error)
            return
        if response:
            self._send(request, item, *response)

    do_GET = do_POST

    def _send(self, request, item, status, content_type, chunks):
        id_header = "request-id" if request.api == "anthropic" else "x-request-id"
        headers = {"content-type": content_type, id_header: f"req_{request.number}", **item.headers}
        self.send_response_only(status)
        for name, value in {**headers, "transfer-encoding": "chunked", "connection": "close"}.items():
            self.send_header(name, str(value))
        self.end_headers()
        for chunk in filter(None, chunks):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if getattr(item, "fault", None) != "cut":
            self.wfile.write(b"0\r\n\r\n")


def _json_object(data):
    with suppress(ValueError):
        if isinstance(body := json.loads(data), dict):
            return body
    return {}


def _render(item, request):
    """The status, the content type and the pieces of the body."""
    api = _Anthropic if request.api == "anthropic" else _OpenAI
    if isinstance(item, Failure):
        return item.status, "application/json", [_encode(api.error(item) if item.body is None else item.body)]
    if request.body.get("stream"):
        content, ending = api.events(item, request)
        ending = {None: ending, "overload": [api.error(Failure(529))]}.get(item.fault, [])
        return 200, "text/event-stream", [api.frame(event) for event in content + ending]
    if item.fault == "overload":
        return _render(Failure(529), request)
    body = _encode(api.message(item, request))
    return 200, "application/json", [body[: len(body) // 2] if item.fault == "cut" else body]


def _encode(body):
    if isinstance(body, bytes):
        return body
    return (body if isinstance(body, str) else json.dumps(body)).encode()


def _words(text):
    return re.findall(r"\S+\s*|\s+", text)


def _calls(reply, request):
    return [(call.id or f"call_{request.number}_{i}", call) for i, call in enumerate(reply.tool_calls)]


def _stop_reason(reply, after_tools, after_text):
    if reply.fault == "no_stop":
        return None
    return reply.stop_reason or (after_tools if reply.tool_calls else after_text)


_ANTHROPIC_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class _Anthropic:
    @staticmethod
    def error(failure):
        usual = "api_error" if failure.status >= 500 else "invalid_request_error"
        error = {"type": failure.type or _ANTHROPIC_ERRORS.get(failure.status, usual)}
        details = {"details": {"error_code": failure.code}} if failure.code else {}
        return {"type": "error", "error": {**error, "message": failure.message, **details}}

    @staticmethod
    def message(reply, request):
        text = [{"type": "text", "text": reply.text}] if reply.text else []
        tools = [
            {"type": "tool_use", "id": call_id, "name": call.name, "input": call.args}
            for call_id, call in _calls(reply, request)
        ]
        return {
            "id": f"msg_{request.number}",
            "type": "message",
            "role": "assistant",
            "model": request.body.get("model"),
            "content": text + tools,
            "stop_reason": _stop_reason(reply, "tool_use", "end_turn"),
            "stop_sequence": None,
            "usage": {
                "input_tokens": reply.input_tokens,
                "output_tokens": reply.output_tokens,
                **reply.usage,
            },
        }

    @classmethod
    def events(cls, reply, request):
        """The events that carry the content, and those that end the stream."""
        message = cls.message(reply, request)
        start = {**message, "content": [], "stop_reason": None}
        start["usage"] = {**message["usage"], "output_tokens": 0}
        content = [{"type": "message_start", "message": start}]
        for index, block in enumerate(message["content"]):
            content += [{**event, "index": index} for event in cls.block_events(block)]
        delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        usage = {"output_tokens": reply.output_tokens}
        return content, [{"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]

    @staticmethod
    def block_events(block):
        if block["type"] == "text":
            empty = {**block, "text": ""}
            deltas = [{"type": "text_delta", "text": word} for word in _words(block["text"])]
        else:
            empty = {**block, "input": {}}
            parts = _words(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
        return [
            {"type": "content_block_start", "content_block": empty},
            *({"type": "content_block_delta", "delta": delta} for delta in deltas),
            {"type": "content_block_stop"},
        ]

    @staticmethod
    def frame(event):
        return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), _encode(event))


class _OpenAI:
    @staticmethod
    def error(failure):
        usual = "server_error" if failure.status >= 500 else "invalid_request_error"
        kind = failure.type or ("requests" if failure.status == 429 else usual)
        return {"error": {"message": failure.message, "type": kind, "param": None, "code": failure.code}}

    @staticmethod
    def message(reply, request):
        message = {"role": "assistant", "content": reply.text or None}
        for call_id, call in _calls(reply, request):
            function = {"name": call.name, "arguments": json.dumps(call.args)}
            message.setdefault("tool_calls", []).append(
                {"id": call_id, "type": "function", "function": function}
            )
        finish = _stop_reason(reply, "tool_calls", "stop")
        return {
            "id": f"chatcmpl-{request.number}",
            "object": "chat.completion",
            "created": 0,
            "model": request.body.get("model"),
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": reply.input_tokens,
                "completion_tokens": reply.output_tokens,
                "total_tokens": reply.input_tokens + reply.output_tokens,
                **reply.usage,
            },
        }

    @classmethod
    def events(cls, reply, request):
        whole = cls.message(reply, request)
        (choice,) = whole["choices"]
        base = {**whole, "object": "chat.completion.chunk", "usage": None}

        def chunk(delta, finish=None):
            return {**base, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in _words(reply.text))]
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            opening = {**call, "function": {**call["function"], "arguments": ""}}
            parts = [{"function": {"arguments": part}} for part in _words(call["function"]["arguments"])]
            deltas += [{"tool_calls": [{**part, "index": index}]} for part in (opening, *parts)]
        ending = [chunk({}, choice["finish_reason"])]
        if (request.body.get("stream_options") or {}).get("include_usage"):
            ending.append({**base, "choices": [], "usage": whole["usage"]})
        return [chunk(delta) for delta in deltas], [*ending, "[DONE]"]

    @staticmethod
    def frame(event):
        return b"data: %s\n\n" % _encode(event)
