"""The one trainer. It knows no method by name."""
