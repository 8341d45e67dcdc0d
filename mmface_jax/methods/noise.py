"""Per-example random numbers, which are the same on any number of devices."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from mmface_jax.data.batch import Batch


def draw(sample: Callable[..., jax.Array], batch: Batch, stream: int, size: int) -> jax.Array:
    """[n, size] from a function such as `jax.random.normal`. Each stream is independent."""
    keys = jax.random.wrap_key_data(jnp.asarray(batch.keys), impl="threefry2x32")
    return jax.vmap(lambda key: sample(jax.random.fold_in(key, stream), (size,)))(keys)
