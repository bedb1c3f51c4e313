"""Which work on streams, process groups and the host is known to come before which."""
