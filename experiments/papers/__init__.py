"""Rebuilds both papers' tables and figures."""
