"""Lets `serve`'s Prefect server repeat a request that found its database busy.

On SQLite, a request that reads and then writes is rolled back with a 503 if anything else writes
meanwhile. Prefect's client tries again, but its UI only says "Unknown error".
"""

import asyncio
import time
from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_RETRY_SECONDS = 10
_PAUSE_SECONDS = 0.2


def retrying(app: ASGIApp) -> ASGIApp:
    async def retried(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        try:
            body = await Request(scope, receive).body()
        except ClientDisconnect:  # A browser left the page, for which Prefect logs a traceback.
            return None
        deadline = time.monotonic() + _RETRY_SECONDS
        while time.monotonic() < deadline:
            if await _answers(app, dict(scope), _replaying(body, receive), send):
                return None
            await asyncio.sleep(_PAUSE_SECONDS)
        return await app(scope, _replaying(body, receive), send)

    return retried


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def replayed() -> Message:
        return unread.pop() if unread else await receive()

    return replayed


async def _answers(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> bool:
    """Pass on the app's answer, unless it is a 503."""
    is_busy = False

    async def send_unless_busy(message: Message) -> None:
        nonlocal is_busy
        is_busy |= message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE
        if not is_busy:
            await send(message)

    try:
        await app(scope, receive, send_unless_busy)
    except Exception:
        if not is_busy:  # Starlette raises the database's error after it has sent the 503.
            raise
    return not is_busy
