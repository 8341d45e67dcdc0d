"""Config files and flags go in, and frozen dataclasses come out."""
