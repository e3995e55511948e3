"""The two drivers, each as a call and as a stream."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Generator
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")


class Request:
    """Something that a program cannot do itself."""

    __slots__ = ()

    def block(self) -> Any:
        raise NotImplementedError

    def wait(self) -> Awaitable[Any]:
        raise NotImplementedError


Program: TypeAlias = Generator[Request, Any, T]


class Emit(Request):
    """Hand a chunk to whoever iterates over the program. A driver that only calls it drops the chunk."""

    __slots__ = ("chunk",)

    def __init__(self, chunk: Any) -> None:
        self.chunk = chunk

    def block(self) -> None:
        pass

    async def wait(self) -> None:
        pass


class Closed(BaseException):
    """Thrown into a program whose consumer has gone. It may still make requests to clean up."""


def run(program: Program[T]) -> T:
    error: BaseException | None = None
    while True:
        try:
            request = program.throw(error) if error else next(program)
            while True:
                request = program.send(request.block())
        except BaseException as raised:  # a request's failure, the program's end, or Ctrl-C in between
            # No function is called here, where Ctrl-C would leave the program with no driver.
            if program.gi_frame is not None:  # type: ignore[attr-defined]
                error = raised
            elif isinstance(raised, StopIteration):
                return raised.value  # type: ignore[no-any-return]
            else:
                raise


async def arun(program: Program[T]) -> T:
    error: BaseException | None = None
    while True:
        try:
            request = program.throw(error) if error else next(program)
            while True:
                request = program.send(await request.wait())
        except BaseException as raised:
            if program.gi_frame is not None:  # type: ignore[attr-defined]
                error = raised
            elif isinstance(raised, StopIteration):
                return raised.value  # type: ignore[no-any-return]
            else:
                raise


def _is_over(program: Any) -> bool:
    return program.gi_frame is None


def iterate(program: Program[Any]) -> Generator[Any, None, None]:
    source = Source(program)
    try:
        while emit := run(source.until_emit()):
            yield emit.chunk
    finally:
        try:
            run(source.close())
        except KeyboardInterrupt:  # it may have come before the program heard that it is closed
            run(source.close())
            raise


async def aiterate(program: Program[Any]) -> AsyncGenerator[Any, None]:
    source = Source(program)
    try:
        while emit := await arun(source.until_emit()):
            yield emit.chunk
    finally:
        try:
            await arun(source.close())
        except KeyboardInterrupt:
            await arun(source.close())
            raise


class Source:
    """Cuts a program into shorter ones, each of which ends at its next `Emit`."""

    def __init__(self, program: Program[Any]) -> None:
        self._program = program

    def until_emit(self, error: BaseException | None = None) -> Program[Emit | None]:
        program = self._program
        advance: Any = program.throw if error else program.send
        reply: Any = error
        while True:
            try:
                request = advance(reply)
            except StopIteration:
                return None
            if type(request) is Emit:
                return request
            try:
                advance, reply = program.send, (yield request)
            except BaseException as raised:
                advance, reply = program.throw, raised

    def close(self) -> Program[None]:
        try:
            while not _is_over(self._program):
                yield from self.until_emit(Closed())
        except Closed:
            pass
