"""Faster forms of some operations for XLA's CPU backend. Only `nn` imports them."""
