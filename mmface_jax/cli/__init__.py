"""Parsing a request, calling the library, and showing the result."""
