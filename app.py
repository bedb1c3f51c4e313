"""The dashboard, for `streamlit run app.py`."""

import streamlit as st

from viewer.server.application import draw, middleware, routes

app = st.App(draw, routes=routes(), middleware=middleware())
