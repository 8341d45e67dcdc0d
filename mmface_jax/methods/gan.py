"""What every generative method has in common."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from mmface_jax.data.batch import Batch
from mmface_jax.data.domain import RESOLUTIONS, Domain
from mmface_jax.methods.base import Images, Networks, Update
from mmface_jax.methods.noise import draw


class Gan(abc.ABC):
    """A `base.Method` whose product maps noise, conditions and α to an image per modality.

    Attributes:
        sizes: The resolutions that its networks exist at.
        grows: Whether it can pass through several of them in one run.
        own_keys: The config keys that it reads and some other method does not.
        translates: Whether it holds a trained Att2MFace generator, as the layer "source".
    """

    product = "generator"
    sizes: ClassVar[tuple[int, ...]] = RESOLUTIONS
    grows: ClassVar[bool] = False
    own_keys: ClassVar[frozenset[str]] = frozenset()
    translates: ClassVar[bool] = False
    generator: nn.Module
    critic: nn.Module

    def __init__(
        self, config: Mapping[str, Any], domain: Domain, resolution: int, dtype: str = "float32"
    ) -> None:
        self.config, self.schema, self.modalities = config, domain.schema, domain.modalities
        self.resolution, self.dtype = resolution, jnp.dtype(dtype)
        self.latent_size: int = config["latent_size"]

    @property
    @abc.abstractmethod
    def updates(self) -> tuple[Update, ...]: ...

    def init(self, key: jax.Array) -> Networks:
        first, second = jax.random.split(key)
        noise, conditions = self.blank_inputs()
        images, generator = self.generator.init_with_output(first, noise, conditions)
        critic = self.critic.init(second, images, conditions)
        return {"generator": dict(generator), "critic": dict(critic)}

    def pretrained(self) -> Networks:
        """The weights of any frozen networks."""
        return {}

    def held_back(self, optimiser: optax.GradientTransformation) -> optax.GradientTransformation:
        """For the generator: a trained one must wait until a new critic has something to say."""
        if not (steps := self.config["critic_head_start"]):
            return optimiser
        ramp = optax.linear_schedule(0.0, 1.0, steps, transition_begin=steps)
        return optax.chain(optimiser, optax.scale_by_schedule(ramp))

    def blank_inputs(self) -> tuple[jax.Array, jax.Array]:
        return jnp.zeros((1, self.latent_size)), jnp.zeros((1, self.schema.width))

    def noise(self, batch: Batch, stream: int = 0) -> jax.Array:
        return draw(jax.random.normal, batch, stream, self.latent_size)

    def conditions(self, batch: Batch) -> jax.Array:
        return self.schema.encode(jnp.asarray(batch.wanted))

    def fakes(
        self, networks: Networks, batch: Batch, alpha: jax.Array, stream: int = 0
    ) -> tuple[Images, Any]:
        """The generated images, and the generator's new batch statistics.

        Losses that ask for the same stream repeat one computation, which XLA then runs once.
        """
        inputs = self.noise(batch, stream), self.conditions(batch), alpha
        return self.generator.clone(training=True).apply(
            networks["generator"], *inputs, mutable=["batch_stats"]
        )


def adam_without_momentum(rate: float) -> optax.GradientTransformation:
    """Adam with β = (0, 0.99), less the buffer that β₁ = 0 never reads."""
    return optax.rmsprop(rate, 0.99, eps_in_sqrt=False, bias_correction=True)


def real_images(batch: Batch) -> Images:
    return tuple(image.astype(jnp.float32) / 127.5 - 1 for image in batch.images)
