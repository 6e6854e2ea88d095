"""The report: every step's response in one HTML, Markdown or JSON file."""
