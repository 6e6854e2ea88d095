"""Each step's `run(context, params)`, with `rows` where it adds columns to the table."""
