"""Follows the gradient of `model.apply` to a brighter version of one face.

python examples/brighten.py
"""

import jax
import jax.numpy as jnp

import mmface_jax

model = mmface_jax.load()
latents, conditions = model.inputs("Smiling", age=45, count=1)


@jax.jit
@jax.value_and_grad
def brightness(latent: jax.Array) -> jax.Array:
    return model.apply(latent, conditions[0])["visible"].mean()


latent = jnp.asarray(latents[0])
for step in range(5):
    value, gradient = brightness(latent)
    latent += gradient / jnp.linalg.norm(gradient)
    print(f"Step {step}: the mean brightness is {value:.3f}")
