"""What every API request passes before its body is read: where it comes from, who sends it, and its size."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping
from hmac import compare_digest
from typing import Any
from urllib.parse import unquote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from langmem_nodes._api.memory import Memory
from langmem_nodes._api.scope import MemoryScope
from langmem_nodes._repo import Owner
from langmem_nodes.errors import InputError
from langmem_nodes.server._responses import problem

logger = logging.getLogger(__name__)

Reach = Memory | MemoryScope | Mapping[str, Any] | str | int | None
Auth = Callable[[Request], Reach | Awaitable[Reach]]

LARGEST_BODY = 2**20
LARGEST_UPLOAD = 16 * 2**20
_UPLOADS = ("/import", "/documents")
_LONGEST_ADDRESS = 16_384
_DOTS = {",.": ".", ",..": ".."}
"""Clients resolve "." and ".." in a path, escaped or not, so those ids follow a comma. An id's own comma is "%2C"."""


class Guard:
    """ASGI middleware. It leaves the caller in `request.state.caller`: an `Owner`, or `None` for an operator."""

    def __init__(self, app: ASGIApp, *, memory: Memory, token: str | None, auth: Auth | None) -> None:
        self._app, self._memory, self._token, self._auth = app, memory, token, auth

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The LangGraph server adds its own routes to the app that it is given, and guards those itself.
        if scope["type"] != "http" or not _is_api(scope):
            await self._app(scope, receive, send)
            return

        async def send_privately(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
            await send(message)

        headers = Headers(scope=scope)
        try:
            _check_site(headers)
            caller = await self._caller(scope, headers)
            limit = LARGEST_UPLOAD if caller is None and scope["path"].endswith(_UPLOADS) else LARGEST_BODY
            _check_size(scope, headers, limit)
        except HTTPException as refusal:
            await problem(refusal.status_code, refusal.detail, refusal.headers)(scope, receive, send_privately)
            return
        state = {**scope.get("state", {}), "caller": caller}
        await self._app({**scope, "path": _routed_path(scope), "state": state}, _capped(receive, limit), send_privately)

    async def _caller(self, scope: Scope, headers: Headers) -> Owner | None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self._token and scheme.lower() == "bearer" and compare_digest(given.strip().encode(), self._token.encode()):
            return None
        reach = await run_in_threadpool(self._auth, Request(scope)) if self._auth else None
        reach = await reach if inspect.isawaitable(reach) else reach
        if reach is self._memory:
            return None
        if reach is None or reach is False or reach == "":
            how = "Sign in first." if self._auth else 'Send "Authorization: Bearer <token>", with the server\'s token.'
            raise HTTPException(401, how, {"WWW-Authenticate": "Bearer"})
        try:
            return self._owner(reach)
        except InputError as error:
            logger.error(
                "auth must return a user id, a dict with user_id and tenant_id, a scope, the Memory or None. %s", error
            )
            raise HTTPException(500, "The app's auth function named no user. The server's log says more.") from error

    def _owner(self, reach: Any) -> Owner:
        if isinstance(reach, MemoryScope):
            return reach._owner
        if not isinstance(reach, Mapping):
            return self._memory.user(reach)._owner
        # Passing over a misspelt "tenant_id" would give the caller a namesake's memory.
        if unknown := reach.keys() - {"user_id", "tenant_id"}:
            raise InputError(f"Its dict also has {sorted(map(str, unknown))}.")
        return self._memory.user(reach.get("user_id", ""), tenant=reach.get("tenant_id"))._owner


def _is_api(scope: Scope) -> bool:
    path: str = scope["path"]
    root = scope.get("root_path", "")
    return (path[len(root) :] if path.startswith(f"{root}/") else path).startswith("/v1/")


def _check_site(headers: Headers) -> None:
    """A browser sends cookies with another site's request too, so being signed in does not prove intent."""
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site:
        is_own = site in ("same-origin", "none")
    else:  # Browsers send that header only to HTTPS and to loopback.
        is_own = origin is None or origin.partition("://")[2].lower() == headers.get("host", "").lower()
    if not is_own:
        raise HTTPException(403, "A page of another site may not call this API. Call it from your server.")


def _check_size(scope: Scope, headers: Headers, limit: int) -> None:
    if len(scope["path"]) + len(scope["query_string"]) > _LONGEST_ADDRESS:
        raise HTTPException(414, f"The address is longer than {_LONGEST_ADDRESS:,} characters. Shorten it.")
    length = headers.get("content-length", "")
    if length.isdecimal() and (len(length) > 12 or int(length) > limit):
        raise _too_large(limit)


def _capped(receive: Receive, limit: int) -> Receive:
    """For a body that comes in chunks, with no length ahead of it."""
    left = limit

    async def receive_within_limit() -> Message:
        nonlocal left
        message = await receive()
        left -= len(message.get("body", b""))
        if left < 0:
            raise _too_large(limit)
        return message

    return receive_within_limit


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"The body is larger than {limit // 2**20} MB. Send it in several requests.")


def _routed_path(scope: Scope) -> str:
    """The path with "/" and "%" still escaped within each segment, since an id may hold either."""
    path: str = scope["path"]
    raw = (scope.get("raw_path") or b"").decode("latin-1").partition("?")[0]
    sent = unquote(raw)
    if not (raw and path.endswith(sent)):  # A proxy or a framework has rewritten it.
        return path.replace("%", "%25")
    segments = [_DOTS.get(segment) or unquote(segment) for segment in raw.split("/")]
    return path.removesuffix(sent) + "/".join(part.replace("%", "%25").replace("/", "%2F") for part in segments)
