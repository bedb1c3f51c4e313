"""Streamlit's options. They are set in code, so they hold in whatever folder fxlens is started."""

from typing import Any
from urllib.parse import urlsplit

from fxlens import limits
from viewer.service.deployment import Deployment, is_loopback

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


def streamlit_options(deployment: Deployment, host: str, port: int) -> dict[str, Any]:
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
