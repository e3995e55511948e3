"""A route that finds its own arguments, for the few that every run goes through.

FastAPI's general way to them costs a twelfth of a short run. This takes the same steps in the same order, but
only for an async endpoint that takes a `Writing` service, a `body`, and the parameters of its path.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Any, get_type_hints

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError, create_model

from retoma.server._service import Writing, writing_service
from retoma.server._users import rules


class DirectRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        types = get_type_hints(self.endpoint, include_extras=True)
        assert [each.dependency for each in self.dependencies] == [rules.check], "Another would be skipped."
        assert types["service"] == Writing
        assert types.keys() == {"service", "body", "return", *self.param_convertors}
        # Nested so that an error names its field as FastAPI's would.
        path = create_model("Path", **{name: types[name] for name in self.param_convertors})
        arguments: Any = create_model("Arguments", path=path, body=types["body"])

        async def handle(request: Request) -> Response:
            await rules.check(request)
            service = await writing_service(request)
            given = {"path": request.path_params}
            if await request.body():  # `JsonBody` has seen that it is JSON
                given["body"] = await request.json()
            try:
                valid = arguments.model_validate(given, from_attributes=True)
            except ValidationError as error:
                raise RequestValidationError(error.errors()) from None
            response: Response = await self.endpoint(service, body=valid.body, **vars(valid.path))
            return response

        return handle
