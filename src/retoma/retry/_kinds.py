"""The tables of triage: which status, provider code or class means which kind of failure."""

from __future__ import annotations

import errno
from typing import Literal, NamedTuple

Kind = Literal["overloaded", "rate_limited", "transient", "permanent", "bug", "unknown"]


class Verdict(NamedTuple):
    """A kind of failure, and one sentence on what to do about it."""

    kind: Kind
    advice: str


OVERLOADED = Verdict("overloaded", "The server is overloaded: back off and try again, or use another model.")
RATE_LIMITED = Verdict("rate_limited", "Wait and try again, and space the calls with a shared RateLimit.")
TRANSIENT = Verdict("transient", "The failure is likely to pass: try again.")
CONNECTION = Verdict("transient", "The connection failed: try again, and check the address if it persists.")
TIMEOUT = Verdict("transient", "The call took too long: try again, or allow it more time.")
QUOTA = Verdict("permanent", "The quota or spend limit is used up: raise it or add credit, then resume.")
DAILY_QUOTA = Verdict("permanent", "The quota for the day is used up: raise it or wait a day, then resume.")
OVER_THE_LIMIT = Verdict(
    "permanent", "The request alone exceeds the rate limit: shorten it or raise the limit, then resume."
)
CREDENTIALS = Verdict("permanent", "The credentials are missing or were refused: fix them, then resume.")
FORBIDDEN = Verdict("permanent", "The credentials do not allow this call: grant access, then resume.")
NOT_FOUND = Verdict("permanent", "The server has no such thing: check the URL or model name, then resume.")
TOO_LARGE = Verdict("permanent", "The request is too large: shorten the input, then resume.")
REJECTED = Verdict("permanent", "The request would be refused again: correct it, then resume.")
DECLINED = Verdict("permanent", "The server said not to try again: deal with its message, then resume.")
CERTIFICATE = Verdict("permanent", "The server's certificate is not trusted: fix that, then resume.")
MALFORMED = Verdict("permanent", "The request could not be sent: check its URL and headers, then resume.")
SYSTEM = Verdict("permanent", "The system refused: check the path, permissions and free space, then resume.")
RUNTIME = Verdict("permanent", "Trying again will not help: deal with what the message says, then resume.")
STOPPED = Verdict("permanent", "The run was stopped on purpose: resume it when you are ready.")
BUG = Verdict("bug", "This looks like a mistake in the code or its input: fix it, then resume.")
UNKNOWN = Verdict("unknown", "The cause is not known: try again, and read the traceback if it persists.")

RETRYABLE: frozenset[Kind] = frozenset({"overloaded", "rate_limited", "transient", "unknown"})

BY_STATUS = {
    401: CREDENTIALS,
    402: QUOTA,
    403: FORBIDDEN,
    404: NOT_FOUND,
    408: TIMEOUT,
    409: TRANSIENT,
    413: TOO_LARGE,
    429: RATE_LIMITED,
    503: OVERLOADED,
    504: TIMEOUT,
    529: OVERLOADED,
}

# These outrank the status, which is often 429 although no wait will help.
QUOTA_CODES = frozenset(
    {
        "api_key_spend_limit_exceeded",
        "billing_error",
        "billing_not_active",
        "contract_spend_limit_reached",
        "credit_balance_exhausted",
        "enforced_spend_limit_reached",
        "insufficient_quota",
        "linked_organization_spend_limit_reached",
        "organization_spend_limit_exceeded",
        "organization_usage_limit_exceeded",
        "project_spend_limit_exceeded",
    }
)

# An error inside a stream has status 200 or none, so only its code tells what it is.
BY_CODE = {
    "API_KEY_INVALID": CREDENTIALS,
    "api_error": TRANSIENT,
    "authentication_error": CREDENTIALS,
    "conflict_error": TRANSIENT,
    "context_length_exceeded": TOO_LARGE,
    "invalid_api_key": CREDENTIALS,
    "invalid_prompt": REJECTED,
    "invalid_request_error": REJECTED,
    "not_found_error": NOT_FOUND,
    "overloaded_error": OVERLOADED,
    "permission_error": FORBIDDEN,
    "rate_limit_error": RATE_LIMITED,
    "rate_limit_exceeded": RATE_LIMITED,
    "request_too_large": TOO_LARGE,
    "server_error": TRANSIENT,
    "server_is_overloaded": OVERLOADED,
    "timeout_error": TIMEOUT,
}

# Bedrock's errors, and the names under which botocore knows the rest of AWS to throttle or time out.
BY_AWS_CODE = {
    "ExpiredTokenException": CREDENTIALS,
    "InternalServerException": TRANSIENT,
    "ModelErrorException": TRANSIENT,
    "ModelNotReadyException": OVERLOADED,
    "ModelStreamErrorException": TRANSIENT,
    "ModelTimeoutException": TIMEOUT,
    "PriorRequestNotComplete": TRANSIENT,
    "RequestTimeout": TIMEOUT,
    "RequestTimeoutException": TIMEOUT,
    "ServiceQuotaExceededException": QUOTA,
    "ServiceUnavailableException": OVERLOADED,
    "TransactionInProgressException": TRANSIENT,
    "UnrecognizedClientException": CREDENTIALS,
    "ValidationException": REJECTED,
    **dict.fromkeys(
        (
            "BandwidthLimitExceeded",
            "EC2ThrottledException",
            "LimitExceededException",
            "ProvisionedThroughputExceededException",
            "RequestLimitExceeded",
            "RequestThrottled",
            "RequestThrottledException",
            "SlowDown",
            "ThrottledException",
            "Throttling",
            "ThrottlingException",
            "TooManyRequestsException",
        ),
        RATE_LIMITED,
    ),
}

# Keys are as `_reading.class_names` gives them. An error's most specific listed class decides.
BY_CLASS = {
    "aiohttp.ClientConnectionError": CONNECTION,
    "aiohttp.ClientPayloadError": CONNECTION,
    "anthropic.APIConnectionError": CONNECTION,
    "anthropic.APITimeoutError": TIMEOUT,
    "anthropic.CredentialsError": CREDENTIALS,
    "anthropic.RetryableError": TRANSIENT,
    "asyncio.IncompleteReadError": CONNECTION,
    "botocore.ConnectTimeoutError": TIMEOUT,
    "botocore.ConnectionError": CONNECTION,
    "botocore.HTTPClientError": CONNECTION,
    "botocore.IncompleteReadError": CONNECTION,
    "botocore.NoAuthTokenError": CREDENTIALS,
    "botocore.NoCredentialsError": CREDENTIALS,
    "botocore.NoRegionError": MALFORMED,
    "botocore.ParamValidationError": REJECTED,
    "botocore.PartialCredentialsError": CREDENTIALS,
    "botocore.ReadTimeoutError": TIMEOUT,
    "botocore.SSOError": CREDENTIALS,
    "builtins.ConnectionError": CONNECTION,
    "builtins.TimeoutError": TIMEOUT,
    "google.DefaultCredentialsError": CREDENTIALS,
    "http.BadStatusLine": CONNECTION,
    "http.IncompleteRead": CONNECTION,
    "http.InvalidURL": MALFORMED,
    "httpx.InvalidURL": MALFORMED,
    "httpx.LocalProtocolError": MALFORMED,
    "httpx.TimeoutException": TIMEOUT,
    "httpx.TooManyRedirects": REJECTED,
    "httpx.TransportError": CONNECTION,
    "httpx.UnsupportedProtocol": MALFORMED,
    "langchain_core.ContextOverflowError": TOO_LARGE,
    "langchain_core.IncompleteStreamError": CONNECTION,
    "langchain_core.ModelAPIError": TRANSIENT,
    "langchain_core.ModelAuthenticationError": CREDENTIALS,
    "langchain_core.ModelConnectionError": CONNECTION,
    "langchain_core.ModelInvalidRequestError": REJECTED,
    "langchain_core.ModelNotFoundError": NOT_FOUND,
    "langchain_core.ModelPermissionDeniedError": FORBIDDEN,
    "langchain_core.ModelRateLimitError": RATE_LIMITED,
    "langchain_core.ModelRefusalError": REJECTED,
    "langchain_core.ModelTimeoutError": TIMEOUT,
    "openai.APIConnectionError": CONNECTION,
    "openai.APITimeoutError": TIMEOUT,
    "openai.ContentFilterFinishReasonError": REJECTED,
    "openai.LengthFinishReasonError": REJECTED,
    "requests.ChunkedEncodingError": CONNECTION,
    "requests.ConnectionError": CONNECTION,
    "requests.InvalidHeader": MALFORMED,
    "requests.InvalidSchema": MALFORMED,
    "requests.InvalidURL": MALFORMED,
    "requests.JSONDecodeError": BUG,
    "requests.MissingSchema": MALFORMED,
    "requests.RequestException": UNKNOWN,  # an OSError, but not one of the system's
    "requests.RetryError": TRANSIENT,
    "requests.Timeout": TIMEOUT,
    "requests.TooManyRedirects": REJECTED,
    "retoma.NodeTimeoutError": TIMEOUT,
    "socket.gaierror": CONNECTION,
    "socket.herror": CONNECTION,
    "ssl.SSLCertVerificationError": CERTIFICATE,
    "ssl.SSLError": CONNECTION,
    "subprocess.TimeoutExpired": TIMEOUT,
    "urllib.URLError": CONNECTION,
    "urllib3.IncompleteRead": CONNECTION,
    "urllib3.NewConnectionError": CONNECTION,
    "urllib3.ProtocolError": CONNECTION,
    "urllib3.TimeoutError": TIMEOUT,
}

# urllib tells a bad URL from a failed connection only by these words.
URLLIB_BAD_URL = ("unknown url type", "no host given")

# Python has no subclass of ConnectionError for these.
NETWORK_ERRNOS = frozenset(
    {errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETRESET, errno.ENETUNREACH}
)

BUGS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    ImportError,
    LookupError,
    NameError,
    ReferenceError,
    RuntimeError,
    StopAsyncIteration,
    StopIteration,
    SyntaxError,
    TypeError,
    ValueError,
)
