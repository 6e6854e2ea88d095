"""One module per model family. The registry imports each and reads its `FAMILY`."""
