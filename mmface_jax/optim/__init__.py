"""Optimisers that Optax lacks."""
