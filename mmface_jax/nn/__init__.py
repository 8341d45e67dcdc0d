"""Layers in plain JAX. `nn.cpu` has faster forms of the same operations for XLA's CPU backend."""
