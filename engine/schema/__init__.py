"""Types shared by the terminal and the engine processes. Imports only lightweight libraries."""
