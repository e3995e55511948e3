"""Triage of what Bedrock and Gemini send, as their real SDKs raise it."""

import asyncio
import json
import struct
import zlib

import pytest
from support.provider import API_KEY, Failure, Hangup, Provider

from retoma.errors import RetomaWarning
from retoma.retry import RetryPolicy, triage
from retoma.retry._rules import describe, next_wait


def raised(call, *args, **keywords):
    with pytest.raises(Exception) as caught:
        call(*args, **keywords)
    return caught.value


@pytest.fixture(scope="module")
def bedrock():
    """Makes a client with every setting given, so that botocore looks for none."""
    session = pytest.importorskip("botocore.session").Session()
    from botocore.config import Config

    def client(provider, attempts=1):
        return session.create_client(
            "bedrock-runtime",
            region_name="us-east-1",
            endpoint_url=provider.url,
            aws_access_key_id="none",
            aws_secret_access_key=API_KEY,
            config=Config(retries={"total_max_attempts": attempts}, defaults_mode="legacy", proxies={}),
        )

    return client


def aws_failure(status, code, **headers):
    headers = {"x-amzn-errortype": code, **headers}
    return Failure(status, body={"message": "No."}, headers=headers)


def aws_stream_error(code):
    """One message of AWS's binary event stream."""
    fields = {":message-type": "exception", ":exception-type": code, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack("!BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = b'{"message": "No."}'
    prelude = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + payload
    return Failure(200, body=message + struct.pack("!I", zlib.crc32(message)))


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (aws_failure(429, "ThrottlingException"), "rate_limited"),
        (aws_failure(400, "ThrottlingException"), "rate_limited"),
        (aws_failure(429, "ModelNotReadyException"), "overloaded"),
        (aws_failure(503, "ServiceUnavailableException"), "overloaded"),
        (aws_failure(408, "ModelTimeoutException"), "transient"),
        (aws_failure(424, "ModelErrorException"), "transient"),
        (aws_failure(400, "ServiceQuotaExceededException"), "permanent"),
        (aws_failure(403, "AccessDeniedException"), "permanent"),
        (aws_failure(404, "ResourceNotFoundException"), "permanent"),
        (aws_stream_error("throttlingException"), "rate_limited"),
        (aws_stream_error("modelStreamErrorException"), "transient"),
        (aws_stream_error("validationException"), "permanent"),
        (Hangup(), "transient"),
    ],
)
def test_bedrocks_errors(bedrock, answer, kind):
    with Provider(answer) as provider:
        error = raised(lambda: list(bedrock(provider).converse_stream(modelId="m")["stream"]))
    assert triage(error).kind == kind


def test_bedrocks_wait_and_ids_are_kept_and_its_own_retries_are_noticed(bedrock):
    with Provider(aws_failure(429, "ThrottlingException", **{"x-amz-retry-after": 50})) as provider:
        error = raised(bedrock(provider, attempts=2).converse, modelId="m")
    kept = describe(error)
    assert (kept["status"], kept["retry_after"]) == (429, 0.05)
    assert (kept["code"], kept["request_id"]) == ("ThrottlingException", "req_2")
    with pytest.warns(RetomaWarning, match="total_max_attempts"):
        next_wait([RetryPolicy()], error, 1, since=0)


def detail(kind, **fields):
    return {"@type": f"type.googleapis.com/google.rpc.{kind}", **fields}


def quota(period):
    violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}
    return [detail("QuotaFailure", violations=[violation]), detail("RetryInfo", retryDelay="37.5s")]


@pytest.mark.parametrize("way", ["sync", "async", "in a stream", "langchain"])
@pytest.mark.parametrize(
    ("status", "details", "kind", "wait"),
    [
        (429, quota("Minute"), "rate_limited", 37.5),
        (429, quota("Day"), "permanent", 37.5),
        (429, [7, detail("RetryInfo", retryDelay="soon")], "rate_limited", None),
        (503, [], "overloaded", None),
        (400, [detail("ErrorInfo", reason="API_KEY_INVALID")], "permanent", None),
    ],
)
def test_geminis_errors_and_waits(way, status, details, kind, wait):
    genai = pytest.importorskip("google.genai")
    body = {"error": {"code": status, "message": "No.", "details": details}}
    in_stream = Failure(200, body=f"data: {json.dumps(body)}\n\n")
    ask = {"model": "m", "contents": "hi"}

    async def awaited(client):
        async with client.aio as aio:
            await aio.models.generate_content(**ask)

    with (
        Provider(in_stream if way == "in a stream" else Failure(status, body=body)) as provider,
        genai.Client(vertexai=False, api_key=API_KEY, http_options={"base_url": provider.url}) as client,
    ):
        if way == "sync":
            error = raised(client.models.generate_content, **ask)
        elif way == "async":
            error = raised(asyncio.run, awaited(client))
        elif way == "in a stream":
            error = raised(list, client.models.generate_content_stream(**ask))
        else:
            chat = pytest.importorskip("langchain_google_genai").ChatGoogleGenerativeAI
            model = chat(model="m", vertexai=False, api_key=API_KEY, base_url=provider.url, max_retries=1)
            error = raised(model.invoke, "hi")
    diagnosis = triage(error)
    assert (diagnosis.kind, diagnosis.retry_after) == (kind, wait)
