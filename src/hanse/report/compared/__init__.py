"""The result and the report of several settings, each run with several seeds."""
