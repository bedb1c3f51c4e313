"""The methods of `OwnerActions`, carried out through a team server's HTTP API."""

import time
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
import requests

from fxlens.errors import Unavailable, Unreadable
from viewer.service.sharing.owner_actions import Listing, Upload
from viewer.text import printable

_Answer = TypeVar("_Answer")
_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 600
_ATTEMPTS_OVER_RATE = 3
_HINTS = {
    401: " Set FXLENS_TOKEN to one of the server's FXLENS_API_TOKENS.",
    413: " A proxy in front of the server may have a limit of its own.",
}


class _Shares(msgspec.Struct):
    shares: list[Listing]


@dataclass
class RemoteOwnerActions:
    base: str
    owner_key: str = field(repr=False)
    token: str | None = field(repr=False)

    def create(self, upload: Upload, expires: str, copies_forbidden: bool = False) -> Listing:
        copies = {"copies": "forbid"} if copies_forbidden else {}  # An older server refuses the field.
        return self._request(Listing, "POST", "", upload, expires=expires, **copies)

    def show(self, share_id: str) -> Listing:
        return self._request(Listing, "GET", f"/{share_id}")

    def shares(self) -> list[Listing]:
        return self._request(_Shares, "GET", "").shares

    def revise(self, share_id: str, upload: Upload) -> Listing:
        return self._request(Listing, "POST", f"/{share_id}/revisions", upload)

    def expire(self, share_id: str, expires: str) -> Listing:
        return self._request(Listing, "PUT", f"/{share_id}/expiry", expires=expires)

    def forbid_copies(self, share_id: str, forbidden: bool) -> Listing:
        return self._request(Listing, "PUT", f"/{share_id}/copies", copies="forbid" if forbidden else "allow")

    def revoke(self, share_id: str) -> Listing:
        return self._request(Listing, "DELETE", f"/{share_id}/link")

    def delete(self, share_id: str) -> None:
        self._request(dict, "DELETE", f"/{share_id}")

    def _request(
        self, answer: type[_Answer], method: str, path: str, upload: Upload | None = None, **fields: str
    ) -> _Answer:
        if upload:
            fields |= {"title": upload.title, "note": upload.note, "author": upload.author}
            # A revision gives every key, so that the server adds nothing of the earlier one's. A new share gives only
            # those that are set, because an older server refuses a key that it does not know.
            settings = msgspec.structs.asdict(upload.settings) if path else upload.settings
            fields["settings"] = msgspec.json.encode(settings).decode()
            fields["source"] = "omit" if upload.without_source else "keep"
        for attempts_left in reversed(range(_ATTEMPTS_OVER_RATE)):
            response = self._send(method, path, fields, upload)
            pause = response.headers.get("Retry-After", "")
            if response.status_code != 429 or not attempts_left or not pause.isdigit():
                break
            time.sleep(min(int(pause), 60))
        try:
            if response.status_code in (200, 201):
                return msgspec.json.decode(response.content, type=answer)
            cause = msgspec.json.decode(response.content, type=dict[str, str])["error"]
        except (msgspec.DecodeError, KeyError):
            cause = f"it answered {response.status_code} {response.reason}, unlike fxlens. Check the address."
            if response.is_redirect:
                cause = f"it redirects to {response.headers['location']}. Give the server's own address."
        refusal = Unavailable if response.status_code >= 500 or response.status_code == 429 else Unreadable
        raise refusal(self.base, printable(cause[:1000]) + _HINTS.get(response.status_code, ""))

    def _send(self, method: str, path: str, fields: dict[str, str], upload: Upload | None) -> requests.Response:
        def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers["Authorization"] = f"Bearer {self.token}"
            return request

        try:
            return requests.request(
                method,
                f"{self.base}/api/v1/shares{path}",
                headers={"X-Fxlens-Owner": self.owner_key},
                auth=authorise if self.token else None,  # As a plain header, ~/.netrc would replace it.
                data={name: text.encode(errors="replace") for name, text in fields.items()},
                files={"file": ("share.fxl", upload.data)} if upload else None,
                timeout=(_CONNECT_SECONDS, _ANSWER_SECONDS),
                allow_redirects=False,  # The keys are for this server alone.
            )
        except requests.exceptions.SSLError as error:
            raise Unavailable(self.base, "its certificate is not trusted. Set REQUESTS_CA_BUNDLE.") from error
        except requests.Timeout as error:
            raise Unavailable(self.base, "it did not answer in time.") from error
        except requests.RequestException as error:
            raise Unavailable(self.base, "it cannot be reached, or it closed the connection.") from error
