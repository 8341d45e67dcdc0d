"""Faster forms of some operations for XLA's CPU backend."""
