"""Link tokens and owners' identities. The database holds neither, only their hashes."""

import hashlib
import hmac
import re
import secrets
from dataclasses import dataclass, field

_ID_LENGTH = 12
_TOKEN = re.compile(rf"[0-9a-f]{{{_ID_LENGTH + 40}}}")
_KEY = re.compile(r"[\w-]{32,128}", re.ASCII)


@dataclass(frozen=True)
class Identity:
    digest: str
    secret: str = field(repr=False)
    administrator: bool = False

    @classmethod
    def of_key(cls, key: str) -> "Identity":
        """Identifies the holder of a random key: a browser's cookie, the command line's key, or an owner link."""
        return cls(digest(f"key:{key}"), key)

    @classmethod
    def of_account(cls, issuer: str, subject: str, server_secret: str) -> "Identity":
        account = f"account:{issuer} {subject}"
        return cls(digest(account), derived_key(server_secret, account))

    def seal(self, token: str) -> str:
        """Encrypts a token so that only this identity can read it, which lets an owner copy a link again."""
        return self._masked(token, digest(token))

    def unseal(self, sealed: str, token_hash: str) -> str | None:
        token = self._masked(sealed, token_hash)
        return token if digest(token) == token_hash else None

    def _masked(self, text: str, token_hash: str) -> str:
        mask = bytes.fromhex(derived_key(self.secret, token_hash))
        return bytes(left ^ right for left, right in zip(bytes.fromhex(text), mask, strict=False)).hex()


def new_key() -> str:
    return secrets.token_hex(24)


def is_key(text: str) -> bool:
    return _KEY.fullmatch(text) is not None


def derived_key(secret: str, purpose: str) -> str:
    return hmac.new(secret.encode(), purpose.encode(errors="replace"), "sha256").hexdigest()


def new_share_id() -> str:
    return secrets.token_hex(_ID_LENGTH // 2)


def new_token(share_id: str) -> str:
    """Joins the share's id and 160 random bits, in hexadecimal, which no chat program cuts short or restyles."""
    return share_id + secrets.token_hex(20)


def is_token(text: str) -> bool:
    return _TOKEN.fullmatch(text) is not None


def is_share_id(text: str) -> bool:
    return re.fullmatch(rf"[0-9a-f]{{{_ID_LENGTH}}}", text) is not None


def share_id_of(token: str) -> str:
    return token[:_ID_LENGTH]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
