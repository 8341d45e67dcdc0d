"""The loss of any network that predicts a schema's labels."""

import jax
import jax.numpy as jnp
import optax

from mmface_jax.data.conditions import UNKNOWN, Schema


def label_loss(schema: Schema, logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Cross-entropy summed over the known labels: a sigmoid per attribute, a softmax per group.

    [..., schema.width] and [..., fields] to [...].
    """
    start = len(schema.attributes)
    binary = labels[..., :start]
    losses = optax.sigmoid_binary_cross_entropy(logits[..., :start], binary)
    total = jnp.where(binary == UNKNOWN, 0, losses).sum(-1)
    for column, group in enumerate(schema.groups, start):
        size = len(group.values)
        target = jax.nn.one_hot(labels[..., column], size)  # All zeros where unknown.
        total += optax.softmax_cross_entropy(logits[..., start : start + size], target)
        start += size
    return total
