"""Times the package beside PyTorch."""
