"""Bob walks every route with Ada's ids, and can neither read nor change what is hers.

The routes and their bodies come from /openapi.json, so a new route is walked without a change here. If it
needs a field that `Things.fields` lacks, the test says so.
"""

import re
from itertools import product

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from support.users import ok, run

from retoma.checkpoint.sqlite import SqliteSaver
from retoma.server import _inspector
from retoma.server._context import Context

PLANTED = "planted-by-ada"


class Things:
    """One of each kind that a user can have."""

    def __init__(self, server, who, name, text):
        user, metadata = server.user(who), {"note": text}
        self.thread, self.busy = f"{who}-{name}", f"{who}-{name}-busy"
        made = user.post("/assistants", json={"graph_id": "who", "name": text, "metadata": metadata})
        self.assistant = ok(made)["assistant_id"]
        ok(run(user, self.thread, input={"asks": True, "seen": [text]}, metadata=metadata))
        ok(user.post(f"/threads/{self.thread}/events", json={"name": "paid", "payload": text}))
        self.run = ok(user.get(f"/threads/{self.thread}/runs"))[0]["run_id"]
        self.checkpoint = ok(user.get(f"/threads/{self.thread}/state"))["checkpoint_id"]
        self.open_run = ok(run(user, self.busy, "", input={"seen": [text]}, after_seconds=3600))["run_id"]
        cron = {"assistant_id": "who", "schedule": "0 0 29 2 *", "input": {"seen": [text]}}
        self.cron = ok(user.post("/runs/crons", json=cron))["cron_id"]
        ok(user.put("/store/items", json={"namespace": ["notes"], "key": "k", "value": {"text": text}}))
        self.namespace = [who, "notes"]

    def fields(self):
        """Values for parameters and bodies, by name."""
        return {
            "thread_id": [self.thread, self.busy],
            "thread": [self.thread],
            "run_id": [self.run, self.open_run],
            "assistant_id": [self.assistant, "who"],
            "cron_id": [self.cron],
            "checkpoint_id": [self.checkpoint],
            "namespace": [self.namespace, ["notes"]],
            "namespace_prefix": [self.namespace, []],
            "prefix": [self.namespace, ["*"]],
            "ids": [[self.thread, self.busy]],
            "thread_ids": [[self.thread, self.busy]],
            "run_ids": [[self.open_run]],
            "metadata": [{"owner": self.namespace[0]}],
            "if_exists": ["do_nothing"],
            "if_not_exists": ["create"],
            "delete_threads": [True],
            "status": ["all"],
            "input": [{}],
            "graph_id": ["who"],
            "key": ["k"],
            "value": [{"text": "changed"}],
            "name": ["paid"],
            "version": [1],
            "schedule": ["0 0 29 2 *"],
            "id": [1],
            "method": ["state.get", "state.listCheckpoints", "agent.getTree"],
            "channels": [["values"]],
        }

    def as_the_operator_sees_them(self, http):
        paths = [
            f"/threads/{one}{part}" for one in (self.thread, self.busy) for part in ("", "/runs", "/events")
        ]
        paths += [
            f"/threads/{self.thread}/state",
            f"/assistants/{self.assistant}",
            f"/runs/crons/{self.cron}",
        ]
        owned = {"metadata": {"owner": self.namespace[0]}}
        return [
            *(ok(http.get(path)) for path in paths),
            *(
                ok(http.post(f"/{kind}/count", json=owned))
                for kind in ("threads", "assistants", "runs/crons")
            ),
            ok(http.post("/store/items/search", json={"namespace_prefix": self.namespace[:1]})),
        ]


def _choices(names, fields):
    missing = [name for name in names if name not in fields]
    assert not missing, f"Give Things.fields a value for {missing}."
    return [dict(zip(names, values, strict=True)) for values in product(*(fields[name] for name in names))]


def _bodies(schema, document, fields):
    """The least that the route takes, that with each other known field, and that with all of them."""
    if "anyOf" in schema:
        return _bodies(schema["anyOf"][0], document, fields)
    if "$ref" in schema:
        return _bodies(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]], document, fields)
    if schema.get("type") == "array":
        return [[body] for body in _bodies(schema["items"], document, fields)]
    required = schema.get("required", [])
    optional = [name for name in schema["properties"] if name in fields and name not in required]
    more = [{}, *({name: value} for name in optional for value in fields[name])]
    more += [{name: fields[name][0] for name in optional if name not in left} for left in ((), ("status",))]
    more.append(
        {name: fields[name][0] for name in optional if name in ("if_exists", "thread_id", "assistant_id")}
    )
    return [least | extra for least in _choices(required, fields) for extra in more]


def _requests(document, path, operation, fields):
    parameters = operation.get("parameters", [])
    asked = [one["name"] for one in parameters if one["in"] == "query" and one["name"] in fields]
    queries = [{}, *_choices(asked, fields)] if asked else [{}]
    content = operation.get("requestBody", {}).get("content", {}).get("application/json")
    bodies = _bodies(content["schema"], document, fields) if content else [None]
    for place, query, body in product(_choices(re.findall(r"{(\w+)}", path), fields), queries, bodies):
        dotted = {
            name: ".".join(value) if isinstance(value, list) else value for name, value in query.items()
        }
        yield path.format(**place), dotted, body


def test_bob_cannot_reach_what_is_adas(guarded_on_each, name):
    guarded = guarded_on_each
    hers, his = Things(guarded, "ada", name, PLANTED), Things(guarded, "bob", name, "his own")
    bob, before = guarded.user("bob"), hers.as_the_operator_sees_them(guarded.http)
    document, fields = ok(bob.get("/openapi.json")), hers.fields()
    her_ids = [hers.thread, hers.run, hers.open_run, hers.assistant, hers.cron, hers.checkpoint]
    closed = []
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            statuses = set()
            for url, query, body in _requests(document, path, operation, fields):
                reply = bob.request(method, url, params=query, json=body)
                said = f"{method} {url} {query} {body}: {reply.status_code} {reply.text}"
                assert reply.status_code < 500 and PLANTED not in reply.text, said
                assert not [
                    one for one in her_ids if one in reply.text and one not in f"{url}{query}{body}"
                ], said
                if any(one in url for one in her_ids):
                    assert reply.status_code == 404, said
                statuses.add(reply.status_code)
                if "Only the operator" in reply.text:
                    closed.append(path)
            assert statuses != {422}, f"No request got past the validation of {said}"
            if "{run_id}" in path:  # her run, under his thread
                url = path.format(thread_id=his.thread, run_id=hers.open_run)
                assert bob.request(method, url).status_code == 404, url
    assert closed == ["/metrics"], "Each other route states its rule."
    assert len(document["paths"]) > 40 and PLANTED in str(before)
    assert hers.as_the_operator_sees_them(guarded.http) == before


def test_the_inspector_shows_a_user_only_their_own(guarded, name, tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "empty.db")) as saver:
        _inspector.mount(app := FastAPI(), Context(saver, {}, ""))
    paths = [route.path for route in iter_route_contexts(app.routes) if route.path.startswith("/inspector")]
    hers = Things(guarded, "eve", name, PLANTED)
    query = {"thread": hers.thread, "checkpoint": hers.checkpoint, "key": "seen", "step": 0, "graph": "who"}
    shown, unchecked = "", []
    for path in paths:
        own = guarded.user("eve").get(path, params=query)
        assert own.status_code in (200, 404, 422), own.text  # a route may want more than this query has
        shown += own.text
        assert guarded.user(None).get(path, params=query).status_code == 401
        if guarded.user("bob").get(path, params=query).status_code != 404:
            unchecked.append(path)
        listed = guarded.user("bob").get(path).text
        assert PLANTED not in listed and hers.thread not in listed, path
    assert PLANTED in shown and len(paths) > 8
    assert unchecked == ["/inspector/server"]
