"""What an audit tells, and asks, the code that watches over it. These two impose nothing."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from assay.records import Exchange, Request


class Progress:
    """Hears how a run is going."""

    def probe(self, name: str, number: int, total: int) -> None: ...
    def exchange(self) -> None: ...
    def time_left(self, seconds: float) -> None: ...
    def say(self, message: str) -> None: ...


class Pacer:
    """Decides when a probe's request may leave."""

    limited = False  # the run may end before its probes do

    async def admit(self, request: Request, arm: str, send: Callable[[], Awaitable[Exchange]]) -> Exchange:
        return await send()

    @contextlib.asynccontextmanager
    async def uninterrupted(self) -> AsyncIterator[None]:
        yield
