"""The commands that keep running: serve and mcp."""

import ipaddress
import os
import secrets
import signal
import socket
import sys
import threading
import webbrowser
from concurrent.futures import wait
from contextlib import suppress
from importlib.util import find_spec
from urllib.parse import quote

from langmem_nodes._api.memory import Memory
from langmem_nodes._core.deadlines import in_thread
from langmem_nodes.cli._session import Session
from langmem_nodes.errors import SetupError, UsageError

_HIGHEST_PORT = 65535
_SECONDS_TO_STOP = 5
_SECONDS_TO_START = 3


def serve(session: Session) -> None:
    _need_extra("server", "fastapi", "uvicorn")
    import uvicorn
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    from langmem_nodes.server import create_app

    options, typed, out = session.options, session.typed, session.out
    if typed.user or typed.shared or typed.tenant or typed.agent or typed.project:
        raise UsageError(
            "serve covers the whole database. Leave out --user, --shared, --tenant, --agent and --project."
        )
    token = options.token
    if token is None:
        token = os.environ.get("LANGMEM_TOKEN") or secrets.token_urlsafe(24)
    with _listening(options.host, options.port) as listener:
        app = create_app(_memory(session), token=token)
        session.need_embedder()
        address, port = listener.getsockname()[:2]
        host = f"[{address}]" if ":" in address else address
        if ipaddress.ip_address(address).is_loopback:
            # Another site can point its own name at this machine, and would then count as the page's origin.
            app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1", host, options.host])
        else:
            out.note("Other machines can reach this port, and the token travels unencrypted. Put HTTPS in front.")
            host = "localhost" if ipaddress.ip_address(address).is_unspecified else host
        # A browser does not send what follows "#", so the token stays out of every log.
        link = f"http://{host}:{port}/#token={quote(token, safe='')}"
        out.json({"url": f"http://{host}:{port}", "token": token, "link": link})
        out.say(f"Inspector: {link}\nAPI:       http://{host}:{port}/docs\nStop it with Ctrl+C.")
        sys.stdout.flush()
        if options.open:
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_STOP)
        # uvicorn raises the signal again once it has stopped. Either one must then unwind, to close the memory.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])
        finally:
            signal.signal(signal.SIGTERM, previous)


def mcp(session: Session) -> None:
    _need_extra("mcp", "mcp")
    from langmem_nodes.mcp._server import server_for

    options = session.options
    if not options.user:
        raise UsageError("Say whose memory to serve, with --user or LANGMEM_USER.")
    scope = _memory(session).user(options.user, tenant=options.tenant, agent=options.agent, project=options.project)
    _prepare_in_background(session)
    server_for(scope).run("stdio")


def _prepare_in_background(session: Session) -> None:
    """A client gives up on a server that is slow to greet it, and the first start downloads the embedder.

    A fault that shows at once, such as the wrong embedder, still stops the command. A later one fails each tool call.
    """
    prepared = in_thread(session.need_embedder)
    if wait([prepared], _SECONDS_TO_START).done:
        prepared.result()


def _memory(session: Session) -> Memory:
    """With --app it is the app's own, so that its model, extractor and profile apply."""
    # A server that is started in the wrong folder would look like a memory that has lost everything.
    session.may_create = session.options.database is not None
    return session.app if session.app and session.app._given else session.memory


def _need_extra(extra: str, *packages: str) -> None:
    if missing := [package for package in packages if not find_spec(package)]:
        raise SetupError(f"This command needs {' and '.join(missing)}. Install the extra: langmem-nodes[{extra}].")


def _listening(host: str, port: int) -> socket.socket:
    """The port is taken before the link is printed, so the link works at once and a taken port is a plain error."""
    if not 0 <= port <= _HIGHEST_PORT:
        raise UsageError(f"--port is {port}. Give a number from 0 to {_HIGHEST_PORT}.")
    if not host.strip():
        raise UsageError("--host is empty. Give an address, such as 127.0.0.1.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SetupError(f"Cannot listen on {host} port {port}: {error.strerror}. Try another --port.") from error
    # Connections inherit this. Without it each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
