import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from starlette.exceptions import HTTPException
from starlette.requests import Request

from fxlens.errors import CannotServe
from viewer.cli import main
from viewer.server.admission import RateLimit, admitted
from viewer.server.launch import FIXED_OPTIONS, serve, streamlit_options
from viewer.service.deployment import Deployment, SignIn, checked_public_url

OIDC = {"FXLENS_OIDC_ISSUER": "http://127.0.0.1:1", "FXLENS_OIDC_CLIENT_ID": "id", "FXLENS_OIDC_CLIENT_SECRET": "s"}


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(CannotServe, match="another program is using"):
        serve(port=taken.getsockname()[1])


def test_streamlit_run_gets_the_same_options():
    def flat(table, prefix=""):
        for key, value in table.items():
            yield from flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]

    in_file = dict(flat(tomllib.loads((Path(__file__).parents[3] / ".streamlit" / "config.toml").read_text())))
    assert FIXED_OPTIONS.items() <= in_file.items() <= streamlit_options(Deployment(), "127.0.0.1", 1).items()


def test_the_store_is_not_imported_before_a_share_is_needed():
    code = (
        "import sys, viewer.server.launch, viewer.ui.review.page, viewer.ui.review.tab\n"
        "from viewer.server.application import middleware, routes; middleware(); routes()\n"
        "print(*{'sqlalchemy', 'alembic', 'pandas', 'torch', 'jinja2'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


@pytest.mark.parametrize(
    ("env", "flags", "cause"),
    [
        ({"FXLENS_OIDC_ALLOWED": "@example.org"}, [], "also needs FXLENS_OIDC_ISSUER"),
        (OIDC, [], "needs --public-url"),
        (OIDC, ["--public-url", "http://127.0.0.1:1"], "needs FXLENS_SECRET"),
        ({"FXLENS_API_TOKENS": "short"}, [], "at least 16"),
        ({}, ["--public-url", "team.example"], "not of the form"),
    ],
)
def test_half_a_set_up_does_not_start(monkeypatch, capsys, env, flags, cause):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert main(["serve", *flags]) == 2
    assert cause in capsys.readouterr().err


def test_who_is_admitted():
    def admits(email, trust=False, **claims):
        sign_in = SignIn("", "", "", ("@example.org", "bob@example.com", "sub:Ab"), trust)
        return sign_in.admits({"is_logged_in": True, "sub": "1", "email": email, "email_verified": True} | claims)

    assert admits("Ada@Example.org") and admits("bob@example.com") and admits(None, sub="Ab")
    assert not admits("eve@notexample.org") and not admits("notbob@example.com") and not admits("sub:Ab")
    assert not admits(None) and not admits("ada@example.org", is_logged_in=False)
    assert not admits("ada@example.org", email_verified=None) and admits("ada@example.org", True, email_verified=None)
    assert not admits("ada@example.org", True, email_verified=False)
    assert "add sub:1 to" in SignIn("", "", "", ("@example.org",)).refusal({"sub": "1"})


def test_the_public_url_is_spelled_as_a_browser_spells_its_origin():
    typed = ["https://Host:443/fx/", "http://[::1]:80", "https://host:80", "http://host:443"]
    assert list(map(checked_public_url, typed)) == ["https://host/fx", "http://[::1]", *typed[2:]]


def test_without_tokens_the_route_is_for_programs_and_only_while_sign_in_is_off():
    def status(deployment, *headers):
        try:
            admitted(Request({"type": "http", "headers": list(headers)}), deployment, RateLimit(1))
        except HTTPException as refusal:
            return refusal.status_code
        return 200

    assert status(Deployment()) == 200
    assert status(Deployment(), (b"origin", b"http://127.0.0.1:1")) == 403
    assert status(Deployment(sign_in=SignIn("", "", "")), (b"authorization", b"Bearer ")) == 401
