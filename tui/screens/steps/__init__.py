"""Each step's screen: layout, key bindings and help."""
