"""Starts the server in this process."""

import contextlib
import errno
import importlib
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from fxlens import limits
from fxlens.errors import CannotServe
from viewer.service import scratch
from viewer.service.deployment import (
    DEFAULT_PORT,
    Deployment,
    checked_public_url,
    deploy,
    http_url,
    is_every_interface,
    is_loopback,
)
from viewer.service.store.folder import remember_address

_PORTS_TO_TRY = 100
FIXED_OPTIONS: dict[str, Any] = {
    "server.fileWatcherType": "none",
    "server.showEmailPrompt": False,
    "browser.gatherUsageStats": False,
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.toolbarMode": "minimal",
    "runner.magicEnabled": False,
    # A full collection after every click would walk the whole graph.
    "runner.postScriptGC": False,
    "theme.baseFontSize": 14,
    "theme.light.primaryColor": "#2563eb",
    "theme.dark.primaryColor": "#2563eb",
}


def serve(
    host: str | None = None,
    port: int | None = None,
    public_url: str | None = None,
    on_ready: Callable[[str], object] | None = None,
    deployment: Deployment | None = None,
) -> None:
    """Serves until the process is interrupted. With no `port` it takes the first free one from 8501.

    `on_ready` gets the page's URL, which ends in a slash, on a thread of its own. The port accepts connections
    by then, so a browser can start while Streamlit is still being imported.
    """
    host = host or "127.0.0.1"
    deployment = deployment or Deployment()
    if public_url:
        deployment = replace(deployment, public_url=checked_public_url(public_url))
    deploy(deployment)
    threading.Thread(target=scratch.remove_leftovers, daemon=True).start()
    with _listen(host, port) as listener:
        port = listener.getsockname()[1]
        url = deployment.public_url or http_url("127.0.0.1" if is_every_interface(host) else host, port)
        if on_ready:
            threading.Thread(target=on_ready, args=(f"{url}/",), daemon=True).start()
        if deployment.database_url is None:
            remember_address(url)
        _run(listener, deployment, host, port)


def _listen(host: str, port: int | None) -> socket.socket:
    if port is not None and not 0 <= port <= 65535:
        raise CannotServe(f"--port: {port} is not between 0 and 65535.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in range(DEFAULT_PORT, DEFAULT_PORT + _PORTS_TO_TRY) if port is None else [port]:
        try:
            listener = socket.create_server((host, candidate), family=family, backlog=2048)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                continue
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such host"
            raise CannotServe(f"{host}:{candidate}: cannot listen there. {cause}.") from error
        # Connections inherit this; without it a small reply can wait 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    raise CannotServe(f"port {candidate}: another program is using it. Choose a different one with --port.")


def _run(listener: socket.socket, deployment: Deployment, host: str, port: int) -> None:
    with _plotly_hidden():
        import streamlit as st
    import uvicorn

    from viewer.server.application import draw, middleware, report_bug, routes
    from viewer.ui.kit import streamlit_internals

    streamlit_internals.skip_component_scan()
    # Not `App.run`, which puts the launcher's folder on sys.path and polls for configuration files.
    streamlit_internals.set_options(streamlit_options(deployment, host, port))
    app = st.App(
        draw, routes=routes(), middleware=middleware(), on_script_error=report_bug, secrets=_secrets(deployment)
    )
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,  # URLs hold share tokens.
        ws_max_size=st.get_option("server.maxWidgetStateSize") << 20,
        ws_per_message_deflate=False,
        ws_ping_interval=30,
        ws_ping_timeout=120,
        timeout_graceful_shutdown=3,
    )
    # The browser needs a while for Streamlit's scripts, before it asks for the page's first drawing.
    threading.Thread(target=importlib.import_module, args=("viewer.ui.page.main",), daemon=True).start()
    uvicorn.Server(config).run(sockets=[listener])


@contextlib.contextmanager
def _plotly_hidden() -> Iterator[None]:
    """If Streamlit finds plotly, it spends a quarter of its import on a theme that our charts do not use."""
    if is_hidden := "plotly" not in sys.modules:
        sys.modules["plotly"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if is_hidden:
            del sys.modules["plotly"]


def _secrets(deployment: Deployment) -> dict[str, Any] | None:
    from viewer.ui.kit.streamlit_internals import SIGN_IN_CALLBACK

    if not (client := deployment.sign_in):
        return None
    return {
        "auth": {
            "redirect_uri": f"{deployment.public_url}{SIGN_IN_CALLBACK}",
            "cookie_secret": deployment.secret,
            "client_id": client.client_id,
            "client_secret": client.client_secret,
            "server_metadata_url": client.metadata_url,
        }
    }


def streamlit_options(deployment: Deployment, host: str, port: int) -> dict[str, Any]:
    """Returns Streamlit's options. They are set in code, so they hold in whatever folder fxlens is started."""
    options = FIXED_OPTIONS | {
        "server.address": host,
        "server.port": port,
        "server.headless": True,
        "server.baseUrlPath": deployment.prefix.strip("/"),
        "server.maxUploadSize": limits.UPLOAD.value // limits.MIB,
        "server.enableCORS": True,
        "server.enableXsrfProtection": True,
        "server.enableStaticServing": False,
        "server.enableAgentApi": False,
        "logger.level": "warning",
        "logger.enableRich": False,  # It would print to stdout.
    }
    public = urlsplit(deployment.public_url or "")
    if public.hostname:
        options["server.corsAllowedOrigins"] = [f"{public.scheme}://{public.netloc}"]
    if is_loopback(host):
        # Another site could otherwise point a name of its own at 127.0.0.1 and read the page.
        names = ["localhost", "*.localhost", "127.0.0.1", "[::1]", host, public.hostname]
        options["server.allowedHosts"] = [name for name in dict.fromkeys(names) if name]
    return options
