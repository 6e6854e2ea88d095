"""Each step's `Params` and `Result`."""
