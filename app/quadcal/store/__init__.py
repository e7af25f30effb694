"""Where calibrators are kept: `format` says what a version's files hold, and a `Store` keeps them."""
