"""The loss of any network that predicts a schema's labels."""

import jax
import jax.numpy as jnp
import optax

from mmface_jax.data.conditions import UNKNOWN, Schema

_SCALE_WEIGHT = 2.0  # That of a normal distribution whose deviation is a quarter of the range.


def label_loss(schema: Schema, logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The sum over the known labels of cross-entropy, or for a scale of the squared error.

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
    levels = labels[..., len(schema.fields) - len(schema.scales) :]
    errors = jnp.square(logits[..., start:] - schema.encode(labels)[..., start:])
    return total + _SCALE_WEIGHT * jnp.where(levels == UNKNOWN, 0, errors).sum(-1)
