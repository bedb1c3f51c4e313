"""What an owner can do to a share, in the dialog and in their list."""

import streamlit as st

from fxlens.errors import FxlensError
from fxlens.wording import counted
from viewer.service.sharing import library
from viewer.service.sharing.links import REVOKING_LIMIT, expiry_time, link, link_status, moment
from viewer.service.store.records import Share
from viewer.text import plain
from viewer.ui.kit.paging import one_page
from viewer.ui.review import visitor
from viewer.ui.review.visit import action, draw_failure, page_reach, switch

EXPIRIES = {"never": "Never", "1h": "In an hour", "1d": "In a day", "7d": "In a week", "30d": "In 30 days"}
FORBID_COPIES = "Forbid copies"
ABOUT_COPIES = "Reviewers can then neither share it anew nor download from it. They can still copy what they see."
_PAGE = 10
_CONFIRMING = "confirming_deletion"


def draw_my_shares() -> None:
    visitor.draw_account()
    section = st.expander("My shares", key="my_shares", on_change="rerun")
    if not section.open:
        return
    with section:
        draw_failure("my_shares")
        try:
            shares = library.store().owned_by(visitor.identity())
        except FxlensError as error:
            st.error(plain(str(error)))
            return
        if not shares:
            st.text("You have none yet. Open a graph and press Share.")
        for share in one_page(shares, _PAGE, "my_shares_page"):
            _draw_share(share)


def _draw_share(share: Share) -> None:
    with st.container(border=True, gap="xsmall", key=f"my_shares_{share.id}"):
        st.text(share.title)
        facts = [
            moment(share.created_at),
            counted(share.revisions, "revision"),
            link_status(share.revoked, share.expires_at),
        ]
        st.caption(plain(" · ".join(facts)))
        if share.token and not share.expired:
            st.code(link(page_reach().base, share.token), language=None)
        st.button(
            "Open" if share.token and not share.expired else "Read it",
            key=f"my_shares_open_{share.id}",
            on_click=action("my_shares")(switch),
            args=(share.id, share.revisions),
        )
        draw_controls(share, "my_shares")


def draw_controls(share: Share, place: str) -> None:
    store, key = library.store(), f"{place}_{share.id}"

    @action(place)
    def expire() -> None:
        chosen, st.session_state[f"{key}_expiry"] = st.session_state[f"{key}_expiry"], None
        if chosen:
            store.set_expiry(share.id, visitor.identity(), expiry_time(chosen))

    @action(place)
    def revoke() -> None:
        store.revoke(share.id, visitor.identity())
        library.forget(share.id)

    @action(place)
    def renew() -> None:
        store.renew_link(share.id, visitor.identity())

    @action(place)
    def delete() -> None:
        store.delete(share.id, visitor.identity())
        library.forget(share.id)

    @action(place)
    def forbid() -> None:
        store.forbid_copies(share.id, visitor.identity(), st.session_state[f"{key}_copies"])

    def confirm(asked: str | None) -> None:
        st.session_state[_CONFIRMING] = asked

    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        if st.session_state.get(_CONFIRMING) == key:
            st.text("Its graphs and comments will be gone.")
            st.button("Delete for good", key=f"{key}_confirm", type="primary", on_click=delete)
            st.button("Keep", key=f"{key}_keep", on_click=confirm, args=(None,))
            return
        st.selectbox(
            "Expiry",
            EXPIRIES,
            index=None,
            format_func=EXPIRIES.__getitem__,
            placeholder="Set the expiry",
            key=f"{key}_expiry",
            on_change=expire,
            label_visibility="collapsed",
            width=150,
        )
        if not share.revoked:
            st.button(
                "Revoke",
                key=f"{key}_revoke",
                on_click=revoke,
                help=f"Ends the link, and keeps the data. {REVOKING_LIMIT}",
            )
        if not share.token:
            st.button("New link", key=f"{key}_renew", on_click=renew, help="It replaces any earlier link.")
        st.button("Delete", key=f"{key}_delete", on_click=confirm, args=(key,))
        st.session_state[f"{key}_copies"] = share.copies_forbidden
        st.checkbox(FORBID_COPIES, key=f"{key}_copies", on_change=forbid, help=ABOUT_COPIES)
    if place == "share" or share.revoked:
        st.caption(REVOKING_LIMIT)
