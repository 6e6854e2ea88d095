"""Table parsing and model fitting. Runs in a separate process; see `engine.client`."""
