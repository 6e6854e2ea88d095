"""Each step's `State` and `build_view`: a pure function from a response to panels."""
