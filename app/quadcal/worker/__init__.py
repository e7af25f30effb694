"""The scoring worker: a scorer over HTTP. Its routes are private to `backends.remote`."""
