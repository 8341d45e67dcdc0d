"""Measures the bundled model, or another."""
