"""Metrics, the networks that compute them, and reports."""
