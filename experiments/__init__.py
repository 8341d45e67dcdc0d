"""Scripts that measure the package. Run one from the checkout with `python -m experiments.…`."""
