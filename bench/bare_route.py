"""The floor of `serving.py`: the same replies with no runtime, and one durable commit for each request.

python -m bench.bare_route LISTENING_DESCRIPTOR DATABASE
"""

import json
import socket
import sqlite3
import sys
from collections.abc import AsyncIterator
from typing import Any
from uuid import uuid4

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

from bench.served import model


def create_app(path: str) -> FastAPI:
    app, database = FastAPI(), sqlite3.connect(path, isolation_level=None)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE requests (body)"
    )

    def committed(body: Any) -> Any:
        database.execute("INSERT INTO requests VALUES (?)", [json.dumps(body)])
        return body

    @app.post("/threads", response_model=None)
    async def create_thread() -> Any:
        return committed({"thread_id": str(uuid4())})

    @app.post("/threads/{thread_id}/runs/wait", response_model=None)
    async def wait_for_run(request: Request) -> Any:
        return {"n": committed(await request.json())["input"]["n"] + 3}

    @app.post("/threads/{thread_id}/runs/stream")
    async def stream_run(request: Request) -> StreamingResponse:
        messages = committed(await request.json())["input"]["messages"]
        return StreamingResponse(_events(messages), media_type="text/event-stream")

    return app


async def _events(messages: Any) -> AsyncIterator[str]:
    async for token in model.astream(messages):
        yield f"event: messages\ndata: [{token.model_dump_json()},{{}}]\n\n"


if __name__ == "__main__":
    descriptor, path = sys.argv[1:]
    server = uvicorn.Server(uvicorn.Config(create_app(path), log_level="warning"))
    server.run([socket.socket(fileno=int(descriptor))])
