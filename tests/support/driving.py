"""Lets one test text run on both drivers."""

import asyncio


def config(thread="t", **more):
    return {"configurable": {"thread_id": thread}, **more}


class Blocking:
    name = "sync"

    def invoke(self, app, input, config=None, **arguments):
        return app.invoke(input, config, **arguments)

    def stream(self, app, input, config=None, **arguments):
        return list(app.stream(input, config, **arguments))

    def state(self, app, config, **arguments):
        return app.get_state(config, **arguments)

    def history(self, app, config, **arguments):
        return list(app.get_state_history(config, **arguments))

    def update(self, app, config, values, *more, **arguments):
        return app.update_state(config, values, *more, **arguments)

    def fork(self, app, config, **arguments):
        return app.fork(config, **arguments)


class Asyncio:
    name = "async"

    def invoke(self, app, input, config=None, **arguments):
        return asyncio.run(app.ainvoke(input, config, **arguments))

    def stream(self, app, input, config=None, **arguments):
        return asyncio.run(collect(app.astream(input, config, **arguments)))

    def state(self, app, config, **arguments):
        return asyncio.run(app.aget_state(config, **arguments))

    def history(self, app, config, **arguments):
        return asyncio.run(collect(app.aget_state_history(config, **arguments)))

    def update(self, app, config, values, *more, **arguments):
        return asyncio.run(app.aupdate_state(config, values, *more, **arguments))

    def fork(self, app, config, **arguments):
        return asyncio.run(app.afork(config, **arguments))


async def collect(chunks):
    return [chunk async for chunk in chunks]
