"""Functions and estimators that only exported scripts run. `bundler` includes those that a script uses."""
