"""The state and the widgets that every part of the page is built from."""
