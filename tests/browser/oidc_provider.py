"""A small OpenID Connect provider on loopback: the code flow with PKCE, and ID tokens signed with RS256."""

import base64
import contextlib
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey

CLIENT_ID, CLIENT_SECRET = "fxlens", "client-secret"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer, path = self.server.issuer, urlsplit(self.path).path
        if path == "/.well-known/openid-configuration":
            endpoints = {f"{name}_endpoint": f"{issuer}/{name}" for name in ("authorization", "token")}
            support = {"id_token_signing_alg_values_supported": ["RS256"], "code_challenge_methods_supported": ["S256"]}
            self._answer(200, {"issuer": issuer, "jwks_uri": f"{issuer}/keys", **endpoints, **support})
        elif path == "/keys":
            self._answer(200, {"keys": [self.server.key.as_dict(private=False)]})
        else:
            buttons = "".join(f'<button name="user" value="{user}">{user}</button>' for user in self.server.users)
            self._answer(200, f'<form method="post">{buttons}</form>')

    def do_POST(self):
        url = urlsplit(self.path)
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        if url.path == "/token":
            return self._exchange(form)
        asked, code = dict(parse_qsl(url.query)), secrets.token_hex()
        if (asked["client_id"], asked["redirect_uri"]) != (CLIENT_ID, self.server.redirect_uri):
            return self._answer(400, {"error": "invalid_request"})
        self.server.grants[code] = asked | form
        return self._answer(302, "", f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}")

    def _exchange(self, form):
        grant = self.server.grants.pop(form["code"])
        client = "Basic " + base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        if (self.headers["authorization"], challenge.decode()) != (client, grant["code_challenge"]):
            return self._answer(401, {"error": "invalid_client"})
        now, key = int(time.time()), self.server.key
        claims = {"iss": self.server.issuer, "aud": CLIENT_ID, "sub": grant["user"], "nonce": grant["nonce"]}
        claims |= {"iat": now, "exp": now + 3600, **self.server.users[grant["user"]]}
        id_token = jwt.encode({"alg": "RS256", "kid": key.kid}, claims, key)
        return self._answer(200, {"access_token": "unused", "token_type": "Bearer", "id_token": id_token})

    def _answer(self, status, body, location=None):
        self.send_response(status)
        self.send_header("content-type", "text/html" if isinstance(body, str) else "application/json")
        if location:
            self.send_header("location", location)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())


@contextlib.contextmanager
def oidc_provider(users, redirect_uri):
    """Yields the issuer's URL. `users` holds each subject's claims."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.issuer = f"http://127.0.0.1:{server.server_port}"
        server.users, server.redirect_uri, server.grants = users, redirect_uri, {}
        server.key = RSAKey.generate_key(2048, {"kid": "test"})
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.issuer
        finally:
            server.shutdown()
