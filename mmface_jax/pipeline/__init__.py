"""Turns a request to train into one plan, checks it, and carries out its jobs."""
