"""Links, comments and revisions, as the page shows them."""
