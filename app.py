"""The dashboard, for `streamlit run app.py`."""

import streamlit as st

from viewer.server.application import draw, middleware, report_bug, routes

app = st.App(draw, routes=routes(), middleware=middleware(), on_script_error=report_bug)
