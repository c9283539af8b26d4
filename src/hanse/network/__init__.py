"""A study across real institutions: one coordinator process, and one process at each site, over mutual TLS."""
