"""Federated learning for hospital and research consortia."""
