"""A project with users, as LangGraph's guides would have it written, and with routes of its own."""

import asyncio
import operator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, TypedDict

from fastapi import FastAPI, Request
from langgraph_sdk import Auth

from retoma import START, StateGraph
from retoma.budget import record_usage
from retoma.types import RetryPolicy, interrupt

auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    name, _, proof = authorization.removeprefix("Bearer ").partition("-")
    if proof != "knows-the-word":
        raise Auth.exceptions.HTTPException(401, "Who are you?", {"X-Hint": "sign in"})
    return {"identity": name, "permissions": ["write"], "team": "red", "pass_on": authorization}


@auth.on
async def only_ones_own(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


@auth.on.threads.create
@auth.on.threads.create_run
async def stamp_without_filtering(ctx, value):
    value["metadata"]["owner"] = ctx.user.identity
    if ctx.user.identity == "pinned" and ctx.action == "create_run":
        value["kwargs"]["config"]["configurable"]["model"] = "small"
    return ctx.user.identity != "reader"


@auth.on.threads.read
@auth.on.threads.search
async def who_reads(ctx, value):
    special = {"auditor": None, "reader": {"readers": {"$contains": "reader"}}}
    return special.get(ctx.user.identity, {"owner": {"$eq": ctx.user.identity}})


@auth.on.store
async def own_memories(ctx, value):
    value["namespace"] = (ctx.user.identity, *value["namespace"])
    if ctx.user.identity == "pinned" and ctx.action == "search":
        value["filter"] = {"is_shown": True}


class State(TypedDict, total=False):
    name: str
    asks: bool
    seen: Annotated[list, operator.add]


async def wait(state):
    if name := state.get("name"):
        with Path("marks").open("a") as marks:
            marks.write(f"{name} wait\n")
        while not Path(f"{name}.go").exists():
            await asyncio.sleep(0.02)
    if state.get("asks"):
        interrupt("Go on?")
    return {}


def look(state, config, runtime):
    configurable, user = config["configurable"], runtime.server_info.user
    assert user is configurable.get("langgraph_auth_user")
    seen = {
        "user": user and [user.identity, user["team"], configurable["langgraph_auth_user_id"]],
        "has_credential": bool(user and "pass_on" in user),
        "owner": config["metadata"].get("owner"),
        "headers": {name: value for name, value in configurable.items() if name.startswith(("x-", "model"))},
    }
    return {"seen": [seen]}


def spend(state, runtime):
    if runtime.execution_info.node_attempt == 1:
        raise ConnectionError("once")
    record_usage(input_tokens=7, output_tokens=3, usd=0.25, model="small")
    return {}


inner = StateGraph(State).add_node(look).add_edge(START, "look").compile()
who = StateGraph(State).add_sequence([wait, ("inner", inner)]).add_edge(START, "wait")
spends = StateGraph(State).add_node(spend, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
spends.add_edge(START, "spend")


@asynccontextmanager
async def lifespan(app):
    yield {"greeting": "hello"}
    Path("closed").touch()


app = FastAPI(lifespan=lifespan)


@app.middleware("http")
async def sign(request, call_next):
    response = await call_next(request)
    response.headers["X-Signed"] = "yes"
    return response


@app.post("/greet")
async def greet(request: Request):
    user = request.scope.get("user")
    return [request.state.greeting, user and user.identity, (await request.body()).decode()]


@app.get("/{rest:path}", include_in_schema=False)
def front_end(rest: str):
    return "the front end"
