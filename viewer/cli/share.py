"""`fxlens share`."""

import argparse
import os
import sys
from typing import TYPE_CHECKING

from fxlens.errors import Unreadable
from fxlens.settings import Settings
from fxlens.wording import counted
from viewer.cli.options import add_paths, add_settings, settings_from
from viewer.service.deployment import DEFAULT_PORT, checked_url, http_url
from viewer.service.sharing import library
from viewer.service.sharing.links import REVOKING_LIMIT, expiry_time, is_local, link_status, moment, token_in
from viewer.service.sharing.owner_actions import Listing, OwnerActions, Upload
from viewer.service.sharing.packing import prepare
from viewer.service.store.folder import last_address, own_key
from viewer.service.store.keys import Identity, derived_key, is_share_id, is_token, share_id_of
from viewer.service.store.records import NoAccess
from viewer.text import printable
from viewer.text.phrases import source_notice

if TYPE_CHECKING:
    from viewer.service.sharing.remote import RemoteOwnerActions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser, required=False)
    parser.add_argument("--server", metavar="URL", help="the team server; default: $FXLENS_SERVER, else this machine")
    parser.add_argument("--token", help="the server's API token; setting $FXLENS_TOKEN instead is safer")
    parser.add_argument("--public-url", metavar="URL", help="without a server: the address of the dashboard")
    parser.add_argument("--title", default="", help="the share's title; default: the file's name")
    parser.add_argument("--author", default="", help="the name that reviewers see")
    parser.add_argument("--note", default="", help="one line that says what this revision changes")
    parser.add_argument("--no-source", action="store_true", help="leave out source lines, stacks, paths and host names")
    parser.add_argument(
        "--expires", metavar="TIME", help="when the link stops working, such as 12h or 7d; default: never"
    )
    parser.add_argument(
        "--copies", choices=["allow", "forbid"], help="whether reviewers may download from the share or share it again"
    )
    parser.add_argument(
        "--reset-settings", action="store_true", help="do not keep the previous revision's shapes and declarations"
    )
    parser.add_argument("--owner-link", action="store_true", help="also print the link that makes a browser an owner")
    manage = parser.add_argument_group(
        "managing your shares (SHARE is a link, or an id from --list)"
    ).add_mutually_exclusive_group()
    manage.add_argument("--list", action="store_true", help="list your shares")
    manage.add_argument("--update", metavar="SHARE", help="add PATH as a new revision, or set --expires or --copies")
    manage.add_argument("--revoke", metavar="SHARE", help="make its link stop working, and keep its data")
    manage.add_argument("--delete", metavar="SHARE", help="delete it, with its graphs and comments")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    _check_usage(arguments)
    owner_actions = _owner_actions(arguments)
    try:
        _act(owner_actions, arguments)
    except NoAccess as error:  # Only this machine's store raises it.
        cause = "it does not exist on this machine. For one on a team server, add --server."
        raise Unreadable(error.source, cause) from error
    return 0


def _act(owner_actions: "OwnerActions | RemoteOwnerActions", arguments: argparse.Namespace) -> None:
    if arguments.list:
        for share in owner_actions.shares():
            facts = [share.id, moment(share.created_at), counted(share.revisions, "revision")]
            facts += [link_status(share.revoked, share.expires_at), share.title, share.link or _why_no_link(share)]
            print("\t".join(map(printable, facts)))
    elif arguments.revoke is not None:
        _say(f"Revoked {owner_actions.revoke(_share_id(arguments.revoke)).title}. {REVOKING_LIMIT}")
    elif arguments.delete is not None:
        owner_actions.delete(_share_id(arguments.delete))
        _say("Deleted the share, with its graphs and comments.")
    elif arguments.update is not None:
        _update(owner_actions, arguments)
    else:
        share = owner_actions.create(_upload(arguments), arguments.expires or "never", arguments.copies == "forbid")
        _announce(share, owner_actions, arguments.owner_link or sys.stderr.isatty())


def _why_no_link(share: Listing) -> str:
    if share.revoked:
        return "no link: it was revoked, and New link under My shares makes another"
    return "no link: it was made by a browser or with another key, and only its maker can read it"


def _check_usage(arguments: argparse.Namespace) -> None:
    if arguments.expires is not None:
        expiry_time(arguments.expires, "--expires")
    if arguments.list or arguments.revoke is not None or arguments.delete is not None:
        if arguments.paths:
            raise Unreadable("share", "--list, --revoke and --delete take no PATH.")
    elif not arguments.paths and not (arguments.update and (arguments.expires or arguments.copies)):
        raise Unreadable("share", "give a PATH to upload.")
    # A flag that is passed over in silence would leave the user believing that it worked.
    if not arguments.paths and (arguments.no_source or arguments.note or settings_from(arguments) != Settings()):
        raise Unreadable(
            "share", "--no-source, --note, sizes and declarations need a PATH. They cannot change a stored revision."
        )
    if not arguments.paths and (arguments.expires or arguments.copies) and not arguments.update:
        raise Unreadable("--expires" if arguments.expires else "--copies", "it needs a PATH, or --update.")
    if arguments.reset_settings and not (arguments.paths and arguments.update):
        raise Unreadable("--reset-settings", "it needs a PATH and --update.")
    if (arguments.title or arguments.owner_link) and (arguments.update is not None or not arguments.paths):
        raise Unreadable("share", "--title and --owner-link are for a new share.")


def _owner_actions(arguments: argparse.Namespace) -> "OwnerActions | RemoteOwnerActions":
    key = own_key()
    if server := arguments.server or os.environ.get("FXLENS_SERVER"):
        from viewer.service.sharing.remote import RemoteOwnerActions

        if arguments.public_url:
            raise Unreadable("--public-url", "it is for sharing without a server. A server makes its own links.")
        server = checked_url(server, "--server")
        token = (arguments.token or os.environ.get("FXLENS_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise Unreadable("The token", "it may hold only printable ASCII characters.")
        # Each server gets a key of its own, and so cannot pose as this user to another.
        return RemoteOwnerActions(server, derived_key(key, server), token or None)
    if arguments.token:
        raise Unreadable("--token", "it needs --server, or FXLENS_SERVER.")
    base = arguments.public_url or last_address() or http_url("127.0.0.1", DEFAULT_PORT)
    # Whoever can open the database can change anything in it, so this also reaches what a browser shared.
    owner = Identity(Identity.of_key(key).digest, key, administrator=True)
    return OwnerActions(library.store(), owner, checked_url(base, "--public-url"))


def _upload(arguments: argparse.Namespace, revised: Listing | None = None) -> Upload:
    """Packs the files on this machine, so that weights and omitted source lines never leave it."""
    without_source = arguments.no_source or bool(revised and revised.without_source)
    earlier = revised.settings if revised and not arguments.reset_settings else None
    prepared = prepare(arguments.paths, settings_from(arguments), without_source, earlier)
    if prepared.warning:
        _say(prepared.warning)
    _say(source_notice(without_source))
    title = arguments.title or prepared.title
    return Upload(prepared.data, title, prepared.settings, without_source, arguments.author, arguments.note)


def _update(owner_actions: "OwnerActions | RemoteOwnerActions", arguments: argparse.Namespace) -> None:
    share = owner_actions.show(_share_id(arguments.update))
    if arguments.paths:
        if arguments.no_source and not share.without_source:
            _say("Earlier revisions keep their source lines. Only deleting the share removes those.")
        share = owner_actions.revise(share.id, _upload(arguments, share))
        for line in share.changes:
            _say(line)
    if arguments.copies:
        share = owner_actions.forbid_copies(share.id, arguments.copies == "forbid")
        _say(f"Reviewers may {'not ' * share.copies_forbidden}download from it or share it anew.")
    if arguments.expires:
        share = owner_actions.expire(share.id, arguments.expires)
    _say(f"{share.title}: revision {share.revisions}, {link_status(share.revoked, share.expires_at)}.")
    if share.link:
        print(printable(share.link))


def _announce(share: Listing, owner_actions: "OwnerActions | RemoteOwnerActions", with_owner_link: bool) -> None:
    print(printable(share.link or ""), flush=True)
    if isinstance(owner_actions, OwnerActions):
        _say(f"The link opens while `fxlens view` runs at {owner_actions.base}.")
    if is_local(share.link or ""):
        _say("It works on this machine only. For others, send a file from `fxlens report`, or use a team's --server.")
    if with_owner_link:
        _say(f"To manage it in a browser, open this and keep it to yourself: {share.link}&owner={share.owner_key}")


def _share_id(text: str) -> str:
    word = token_in(text)
    if not (is_token(word) or is_share_id(word)):
        raise Unreadable("share", f"{text!r} is neither a share's link nor an id from --list.")
    return share_id_of(word)


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
