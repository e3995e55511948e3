"""One text for sync and async code.

Logic that has to wait is written as a `Program`: a generator that does no I/O itself, but yields a
`Request` and is told the result, or has the error thrown in. Each request knows a blocking and an
asyncio way to be carried out, and a driver picks one. Nothing else in the package has twins.
"""
