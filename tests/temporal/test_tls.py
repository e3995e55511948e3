"""The TLS options, through a loopback proxy in front of the dev server, which has no TLS of its own."""

import asyncio
import contextlib
import shutil
import ssl
import subprocess

import pytest
from support.cli import Cli

KEY = "api-key-of-the-tests"


def make_certificates(folder):
    def openssl(name, *more):
        command = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(
            ["openssl", *command.split(), *files, *more], cwd=folder, check=True, capture_output=True
        )

    openssl("ca")
    leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    openssl("server", *leaf.split())
    openssl("client", *leaf.split())


async def pipe(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)


@pytest.mark.skipif(not shutil.which("openssl"), reason="It needs the openssl command.")
def test_a_client_certificate_and_an_api_key(served, thread, tmp_path):
    make_certificates(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])

    async def forward(reader, writer):
        replies, requests = await asyncio.open_connection(*served.temporal.address.split(":"))
        await asyncio.gather(pipe(reader, requests), pipe(replies, writer))

    async def submit(*options):
        async with await asyncio.start_server(forward, "127.0.0.1", ssl=context) as proxy:
            there = ("--temporal", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
            return await asyncio.to_thread(cli, "submit", "gated", "--thread", thread, *there, *options)

    with Cli(tmp_path, RETOMA_DB=served.db, RETOMA_TASK_QUEUE=served.queue, TEMPORAL_API_KEY=KEY) as cli:
        untrusted = asyncio.run(submit())
        trusted = asyncio.run(
            submit("--tls-ca", "ca.pem", "--tls-cert", "client.pem", "--tls-key", "client.key", "--wait")
        )
    assert (untrusted.code, trusted.code) == (1, 3), trusted.err
    assert "Cannot use Temporal" in untrusted.err
    assert "--tls-cert" in trusted.hint
    assert KEY not in untrusted.err + trusted.err
