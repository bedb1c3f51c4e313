"""Figures, with no Streamlit in them."""
