"""The base class of every generative method."""

import abc
import typing
from collections.abc import Hashable
from typing import ClassVar, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from mmface_jax.config.names import fold
from mmface_jax.config.schema import RESOLUTIONS, GanConfig
from mmface_jax.data.batch import Batch
from mmface_jax.data.domain import Domain
from mmface_jax.data.store import Dataset
from mmface_jax.methods.base import Images, Networks, Outcome, Terms, Update
from mmface_jax.methods.noise import draw
from mmface_jax.nn.variables import Variables


class Gan(abc.ABC):
    """A method whose generator maps latents, conditions and α to an image per modality.

    Attributes:
        config: A subclass declares its config keys by annotating this with a dataclass.
        sizes: The resolutions that its networks exist at.
        grows: Whether one run can pass through several of those resolutions.
        translates: Whether it holds a trained Att2MFace generator, as the layer "source".
    """

    config: GanConfig
    product = "generator"
    sizes: ClassVar[tuple[int, ...]] = RESOLUTIONS
    grows: ClassVar[bool] = False
    translates: ClassVar[bool] = False

    def __init__(
        self, config: GanConfig, domain: Domain, resolution: int, dtype: str = "float32"
    ) -> None:
        self.config, self.schema, self.modalities = config, domain.schema, domain.modalities
        self.domain, self.resolution, self.dtype = domain, resolution, jnp.dtype(dtype)

    @classmethod
    def config_type(cls) -> type[GanConfig]:
        return cast(type[GanConfig], typing.get_type_hints(cls)["config"])

    @property
    @abc.abstractmethod
    def generator(self) -> nn.Module:
        """Called with (latents, conditions, alpha). It has a boolean field `training`."""

    @property
    @abc.abstractmethod
    def discriminator(self) -> nn.Module:
        """Called with (images, conditions)."""

    @property
    @abc.abstractmethod
    def updates(self) -> tuple[Update, ...]: ...

    def discriminator_terms(
        self, networks: Networks, real: Images, fake: Images, batch: Batch, alpha: jax.Array
    ) -> Terms:
        """The terms of `discriminator_loss`."""
        return {}

    def generator_terms(
        self, networks: Networks, fake: Images, batch: Batch, alpha: jax.Array
    ) -> Terms:
        """The terms of `generator_loss`. They share one pass through the generator."""
        return {}

    def discriminator_loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        real, (fake, _) = self.reals(batch, alpha), self.fakes(networks, batch, alpha)
        return Outcome(self.discriminator_terms(networks, real, fake, batch, alpha))

    def generator_loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        fake, state = self.fakes(networks, batch, alpha, self.generator_stream)
        return Outcome(self.generator_terms(networks, fake, batch, alpha), state)

    @property
    def generator_stream(self) -> int:
        """The noise stream of the generator's update. With 0, both updates see the same fakes."""
        return 0

    def init(self, key: jax.Array) -> Networks:
        first, second = jax.random.split(key)
        latents, conditions = self.blank_inputs()
        images, generator = self.generator.init_with_output(first, latents, conditions)
        discriminator = self.discriminator.init(second, images, conditions)
        return {"generator": dict(generator), "critic": dict(discriminator)}

    def pretrained(self) -> Networks:
        """The weights of any frozen networks. They must not depend on the data."""
        return {}

    def data_statistics(self, data: Dataset) -> Networks:
        """Any variables that are measured from the training data before the first step."""
        return {}

    def label_inputs(self, layer: str, domain: Domain) -> list[Hashable]:
        """Names the last inputs of a generator layer, so that fine-tuning can reorder them."""
        return condition_names(domain) if layer == "mlp" else []

    def with_warmup(self, optimiser: optax.GradientTransformation) -> optax.GradientTransformation:
        """Holds a pretrained generator still until its new discriminator has learned something."""
        if not (steps := self.config.critic_head_start):
            return optimiser
        ramp = optax.linear_schedule(0.0, 1.0, steps, transition_begin=steps)
        return optax.chain(optimiser, optax.scale_by_schedule(ramp))

    def blank_inputs(self) -> tuple[jax.Array, jax.Array]:
        return jnp.zeros((1, self.config.latent_size)), jnp.zeros((1, self.schema.width))

    def latents(self, batch: Batch, stream: int = 0) -> jax.Array:
        return draw(jax.random.normal, batch, stream, self.config.latent_size)

    def conditions(self, batch: Batch) -> jax.Array:
        return self.schema.encode(jnp.asarray(batch.wanted))

    def reals(self, batch: Batch, alpha: jax.Array) -> Images:
        return real_images(batch)

    def fakes(
        self, networks: Networks, batch: Batch, alpha: jax.Array, stream: int = 0
    ) -> tuple[Images, Variables]:
        """The generated images, and the generator's new batch statistics.

        Losses that ask for the same stream repeat one computation, which XLA then runs once.
        """
        inputs = self.latents(batch, stream), self.conditions(batch), alpha
        images, state = self.generator.clone(training=True).apply(
            networks["generator"], *inputs, mutable=["batch_stats"]
        )
        return images, dict(state)


def generate(
    generator: nn.Module,
    variables: Variables,
    latents: jax.Array,
    conditions: jax.Array,
    alpha: jax.Array | float,
) -> Images:
    """Applies a generator outside training."""
    return cast(Images, generator.apply(variables, latents, conditions, alpha))


def condition_names(domain: Domain) -> list[Hashable]:
    """A name for each number in an encoded condition."""
    values = [(group.name, value) for group in domain.schema.groups for value in group.values]
    scales = (fold(scale.name) for scale in domain.schema.scales)
    return [*map(fold, domain.schema.attributes), *values, *scales]


def adam_without_momentum(rate: float) -> optax.GradientTransformation:
    """Adam with β = (0, 0.99), without the buffer that β₁ = 0 never reads."""
    return optax.rmsprop(rate, 0.99, eps_in_sqrt=False, bias_correction=True)


def real_images(batch: Batch) -> Images:
    return tuple(jnp.asarray(image, jnp.float32) / 127.5 - 1 for image in batch.images)
