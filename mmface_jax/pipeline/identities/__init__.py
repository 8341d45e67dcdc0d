"""`mmface identities`: a synthetic data set of distinct people."""
