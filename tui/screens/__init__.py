"""Full-screen views: each step's layout and key bindings."""
