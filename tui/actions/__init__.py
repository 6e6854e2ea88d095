"""Actions shared by all step screens. Each opens dialogs, then changes the session state or writes a file."""
