"""ImageNet networks in Flax, with layers named as in their PyTorch weight files."""
