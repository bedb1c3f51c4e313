"""`fxlens serve`."""

import argparse
import os
import sys
from importlib.util import find_spec

from fxlens.errors import CannotServe
from fxlens.model.sizes import parse_size
from viewer.server.launch import serve
from viewer.service import worker
from viewer.service.deployment import (
    DEFAULT_PORT,
    Deployment,
    SignIn,
    checked_public_url,
    checked_url,
    deploy,
    is_loopback,
)
from viewer.service.sharing import library
from viewer.service.store.records import StoreUnavailable

_DISCOVERY = "/.well-known/openid-configuration"
_SHORTEST_TOKEN = 16
_SHORTEST_SECRET = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Secrets come from the environment: FXLENS_API_TOKENS, FXLENS_DATABASE_URL, and for sign-in "
        "FXLENS_OIDC_ISSUER, FXLENS_OIDC_CLIENT_ID, FXLENS_OIDC_CLIENT_SECRET, FXLENS_OIDC_ALLOWED, "
        "FXLENS_OIDC_TRUST_EMAIL and FXLENS_SECRET."
    )
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on; default: %(default)s")
    parser.add_argument("--port", type=int, default=DEFAULT_PORT, help="the port to listen on; default: %(default)s")
    parser.add_argument(
        "--public-url", metavar="URL", help="the address that users open; everything is served under its path"
    )
    parser.add_argument(
        "--database", metavar="URL", help="where shares are stored: postgresql://USER@HOST/NAME, or an SQLite file"
    )
    parser.add_argument(
        "--api-max-size",
        default="256MiB",
        metavar="SIZE",
        help="the largest request that the HTTP API takes; default: %(default)s",
    )
    parser.add_argument(
        "--api-rate",
        type=int,
        default=60,
        metavar="N",
        help="how many API requests a client may make in a minute; default: %(default)s",
    )


def run(arguments: argparse.Namespace) -> int:
    deployment = deployment_from(arguments)
    deploy(deployment)
    try:
        library.store().check_health()
    except StoreUnavailable as error:
        # The database may just be starting too. /health tells, and each request tries again.
        print(f"fxlens: {error}", file=sys.stderr)
    if not deployment.sign_in and not is_loopback(arguments.host):
        print("fxlens: sign-in is off, so whoever reaches this port can upload and share.", file=sys.stderr)
    worker.warm()
    serve(arguments.host, arguments.port, on_ready=lambda url: print(url, flush=True), deployment=deployment)
    return 0


def deployment_from(arguments: argparse.Namespace) -> Deployment:
    if arguments.api_rate < 1:
        raise CannotServe("--api-rate: it must be at least 1.")
    tokens = _words("FXLENS_API_TOKENS")
    if any(len(token) < _SHORTEST_TOKEN for token in tokens):
        raise CannotServe(f"FXLENS_API_TOKENS: each token needs at least {_SHORTEST_TOKEN} characters.")
    secret = os.environ.get("FXLENS_SECRET", "")
    if sign_in := _sign_in():
        if not arguments.public_url:
            raise CannotServe("Sign-in: it needs --public-url, to which the provider sends users back.")
        if len(secret) < _SHORTEST_SECRET:
            raise CannotServe(f"Sign-in: it needs FXLENS_SECRET, of at least {_SHORTEST_SECRET} random characters.")
    return Deployment(
        team=True,
        public_url=checked_public_url(arguments.public_url) if arguments.public_url else None,
        database_url=arguments.database,
        sign_in=sign_in,
        secret=secret,
        api_tokens=tokens,
        api_max_bytes=parse_size(arguments.api_max_size, "--api-max-size"),
        api_requests_per_minute=arguments.api_rate,
    )


def _sign_in() -> SignIn | None:
    """Reads the sign-in settings. An incomplete set is an error, so that a slip never leaves the server open."""
    if not any(name.startswith("FXLENS_OIDC_") for name in os.environ):
        return None
    names = ("FXLENS_OIDC_ISSUER", "FXLENS_OIDC_CLIENT_ID", "FXLENS_OIDC_CLIENT_SECRET")
    if missing := [name for name in names if not os.environ.get(name)]:
        raise CannotServe(f"Sign-in: it also needs {' and '.join(missing)}.")
    if not find_spec("authlib"):
        raise CannotServe("Sign-in: it needs Authlib. Install fxlens[server].")
    issuer, client_id, client_secret = (os.environ[name] for name in names)
    metadata_url = checked_url(issuer, names[0]).removesuffix(_DISCOVERY) + _DISCOVERY
    allowed = tuple(word if word.startswith("sub:") else word.lower() for word in _words("FXLENS_OIDC_ALLOWED"))
    if (trust := os.environ.get("FXLENS_OIDC_TRUST_EMAIL", "")) not in ("", "0", "1"):
        raise CannotServe("FXLENS_OIDC_TRUST_EMAIL: it must be 1 or 0.")
    return SignIn(metadata_url, client_id, client_secret, allowed, trust_email=trust == "1")


def _words(variable: str) -> tuple[str, ...]:
    return tuple(os.environ.get(variable, "").replace(",", " ").split())
