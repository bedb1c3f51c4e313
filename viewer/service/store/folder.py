"""The user's data folder: the default database, the command line's key, and the last dashboard's address."""

import contextlib
import os
import tempfile
from pathlib import Path

from fxlens.errors import Unavailable, Unreadable
from viewer.service.store.keys import is_key, new_key


def data_folder() -> Path:
    if chosen := os.environ.get("FXLENS_DATA_DIR"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("fxlens", appauthor=False)


def default_database_url() -> str:
    return os.environ.get("FXLENS_DATABASE_URL") or str(data_folder() / "shares.db")


def _made_folder() -> Path:
    folder = data_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def own_key() -> str:
    """Returns the key that makes this user the owner of what `fxlens share` uploads."""
    if key := os.environ.get("FXLENS_OWNER_KEY"):
        if not is_key(key):
            raise Unreadable("FXLENS_OWNER_KEY", "it must be 32 to 128 letters, digits, dashes or underscores.")
        return key
    path = data_folder() / "owner.key"
    try:
        if not path.exists():
            # A link appears whole or not at all, and the first of several ranks wins.
            with tempfile.NamedTemporaryFile("w", dir=_made_folder()) as draft, contextlib.suppress(FileExistsError):
                draft.write(new_key())
                draft.flush()
                os.link(draft.name, path)
        key = path.read_text(errors="replace").strip()
    except OSError as error:
        raise Unavailable(str(path), f"{error.strerror}. Set FXLENS_DATA_DIR or FXLENS_OWNER_KEY.") from error
    if not is_key(key):
        raise Unreadable(str(path), "this file does not hold a key. Delete it to get a new one.")
    return key


def remember_address(url: str) -> None:
    """Saves the dashboard's address. A dashboard works without it, so a read-only home is no error."""
    with contextlib.suppress(OSError):
        (_made_folder() / "address").write_text(url)


def last_address() -> str | None:
    try:
        return (data_folder() / "address").read_text(errors="replace").strip() or None
    except OSError:
        return None
