"""Architectures, tasks with their metrics, and the saved model."""
