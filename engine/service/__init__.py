"""The engine process: its request loop, the response cache and previews."""
