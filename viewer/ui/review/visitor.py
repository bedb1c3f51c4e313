"""Who is at the page."""

import streamlit as st

from fxlens.errors import Unreadable
from viewer.service.deployment import VISITOR_COOKIE, current
from viewer.service.sharing import sign_outs
from viewer.service.store.keys import Identity, is_key, new_key
from viewer.service.store.records import LONGEST_LABEL
from viewer.text import plain

_NAME = "visitor_name"


def identity() -> Identity:
    """Identifies the visitor by account if sign-in is on, or else by browser, or without cookies by tab."""
    deployment = current()
    if deployment.sign_in:
        if not st.user.get("sub"):
            raise Unreadable("This tab", "you have signed out.")
        return Identity.of_account(str(st.user.get("iss", "")), str(st.user["sub"]), deployment.secret)
    key = st.context.cookies.get(VISITOR_COOKIE)
    if not (isinstance(key, str) and is_key(key)):
        key = st.session_state.setdefault(VISITOR_COOKIE, new_key())
    return Identity.of_key(key)


def name(field: str | None = None) -> str:
    """Returns the visitor's name. `field` is the key of a `name_field` that was just submitted."""
    if current().sign_in:
        return str(st.user.get("name") or st.user.get("email") or st.user["sub"])
    if field:
        remember_name(st.session_state.get(field, ""))
    return str(st.session_state.get(_NAME, ""))


def remember_name(typed: str) -> None:
    if typed.strip():
        st.session_state[_NAME] = typed.strip()[:LONGEST_LABEL]


def name_field(key: str) -> None:
    """Asks for the visitor's name, unless it is known."""
    if not name():
        st.text_input(
            "Your name", key=key, placeholder="Your name", max_chars=LONGEST_LABEL, label_visibility="collapsed"
        )


def is_admitted() -> bool:
    """Whether the visitor may go on. A tab keeps its claims after a sign-out in another, so every action asks."""
    sign_in = current().sign_in
    return not sign_in or (sign_in.admits(claims := st.user.to_dict()) and not sign_outs.is_signed_out(claims))


def require_admission() -> None:
    if not is_admitted():
        raise Unreadable("This tab", "you have signed out. Sign in again.")


def admit() -> bool:
    """Draws the sign-in page, unless the visitor may go on."""
    sign_in = current().sign_in
    if not sign_in or is_admitted():
        return True
    st.title("fxlens", anchor=False)
    signed_in = st.user.get("is_logged_in")
    if signed_in and (refusal := sign_in.refusal(st.user.to_dict())):
        st.error(plain(refusal))
        st.button("Sign out", on_click=_sign_out)
    else:
        st.text(f"{'You have signed out' if signed_in else 'This server is for a team'}. Sign in to go on.")
        st.button("Sign in", type="primary", on_click=st.login)
    return False


def _sign_out() -> None:
    sign_outs.sign_out(st.user.to_dict())
    st.logout()


def draw_account() -> None:
    if current().sign_in:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.text(f"Signed in as {name()}")
            st.button("Sign out", on_click=_sign_out)
