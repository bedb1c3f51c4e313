"""The HTTP server around the page: its routes, its guards and sign-in."""
