"""The study file, parsed."""
