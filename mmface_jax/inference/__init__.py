"""A loaded model, which generates, interpolates, inverts and edits faces."""
