"""The loss of any network that predicts a schema's labels."""

import jax
import jax.numpy as jnp
import optax

from mmface_jax.data.conditions import UNKNOWN, Schema

# Beyond this error a scale's loss has a slope of 1, the most that cross-entropy has. With a squared
# error, one wild prediction can make a discriminator diverge.
_HUBER = 0.25


def label_loss(schema: Schema, logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The sum over the known labels of cross-entropy, or for a scale of Huber's loss.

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
    errors = optax.huber_loss(logits[..., start:], schema.encode(labels)[..., start:], delta=_HUBER)
    return total + jnp.where(levels == UNKNOWN, 0, errors / _HUBER).sum(-1)
