"""Sums over sites that show no single site's part."""
