"""Sources, labels, the prepared store and the sampler."""
