"""The dashboard's web server. It has one page, and one stream that keeps the page up to date."""

import asyncio
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import uvicorn
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route

from fednode.errors import FednodeError
from fednode.report.feed import Feed
from fednode.report.glance import glance
from fednode.report.page import cards_of, page_html

LOOK_SECONDS = 0.2
LAST_WORD_SECONDS = 2


class _Part:
    """One kind of message. It is rebuilt when stale, but rests in between so that the run keeps the processor."""

    def __init__(self, feed: Feed, build: Callable[[], dict[str, Any]], least_rest: float, most_rest: float) -> None:
        self._feed, self._build, self._rests = feed, build, (least_rest, most_rest)
        self._version, self._due = -1, 0.0
        self.message = b""

    def refresh(self) -> None:
        resting = time.monotonic() < self._due and any(story.status == "running" for story in self._feed.stories)
        if self._version != self._feed.version and not resting:
            began = time.thread_time()
            self._version = self._feed.version
            self.message = b"data: " + to_json(self._build(), inf_nan_mode="null") + b"\n\n"
            least, most = self._rests
            self._due = time.monotonic() + min(max(least, 100 * (time.thread_time() - began)), most)

    def hurry(self) -> None:
        self._due = 0


class Dashboard(uvicorn.Server):
    def __init__(self, feed: Feed) -> None:
        routes = [Route("/", self._page), Route("/events", self._events)]
        # The check of the host keeps out a web site whose name has been pointed at loopback.
        hosts = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
        app = Starlette(routes=routes, middleware=[hosts])
        super().__init__(
            uvicorn.Config(app, log_level="critical", lifespan="off", timeout_graceful_shutdown=LAST_WORD_SECONDS)
        )
        self._feed = feed
        self._parts = (_Part(feed, self._glances, 0.75, 0.75), _Part(feed, self._figures, 1.5, 10))
        self._lost = 0
        """How many nodes have gone offline. One more is shown without delay."""
        self._failure: FednodeError | None = None

    def show(self, listener: socket.socket, until: Callable[[], object] | None = None) -> None:
        """Serves until it is interrupted, or until the blocking call `until` returns."""

        def wait(until: Callable[[], object]) -> None:
            until()
            self.should_exit = True

        async def main() -> None:
            self._feed.open(self._fail)
            try:
                await self.serve([listener])
            finally:
                self._feed.close()

        if until:
            threading.Thread(target=wait, args=[until], daemon=True).start()
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(main())
        if self._failure:
            raise self._failure

    def _fail(self, error: FednodeError) -> None:
        self._failure, self.should_exit = error, True

    def _glances(self) -> dict[str, Any]:
        feed = self._feed
        return {"runs": [glance(story) for story in feed.stories], "empty": feed.empty, "problem": feed.problem}

    def _figures(self) -> dict[str, Any]:
        return {"cards": [cards_of(story) for story in self._feed.stories]}

    async def _page(self, _: Request) -> Response:
        return HTMLResponse(page_html("fednode"), headers={"X-Frame-Options": "DENY", "Cache-Control": "no-store"})

    async def _events(self, _: Request) -> Response:
        return StreamingResponse(self._stream(), media_type="text/event-stream")

    async def _stream(self) -> AsyncIterator[bytes]:
        sent: dict[_Part, bytes] = {}
        yield b"retry: 1000\n\n"
        while True:
            last = self.should_exit
            self._feed.poll()
            if (lost := sum(len(story.attendance.lost) for story in self._feed.stories)) != self._lost:
                self._lost = lost
                self._parts[0].hurry()
            for part in self._parts:
                if last:
                    part.hurry()
                part.refresh()
                if sent.get(part) != part.message:
                    sent[part] = part.message
                    yield part.message
            if last:
                yield b'data: {"closed": true}\n\n'
                return
            await asyncio.sleep(LOOK_SECONDS)
