"""The `custom` recipe: Att2MFace's objective, ADA, a projected discriminator and steadiness."""

import dataclasses
from collections.abc import Hashable

import jax
import jax.numpy as jnp
import optax

from mmface_jax.config.schema import Positive, Weight
from mmface_jax.data.batch import Batch
from mmface_jax.data.domain import Domain
from mmface_jax.methods.base import Images, Loss, Networks, Outcome, Term, Terms, Update
from mmface_jax.methods.gan import adam_without_momentum, condition_names
from mmface_jax.methods.objective import side_by_side
from mmface_jax.methods.progressive import ProgressiveConfig, ProgressiveGan
from mmface_jax.methods.styled import ada, projected
from mmface_jax.methods.styled.networks import Discriminator, Generator
from mmface_jax.nn.resampling import downsample

_WIDE = 24
# Too much spread costs less than too little, as the discriminator and the EMA both reduce it.
_EXCESS = 0.3


@dataclasses.dataclass(frozen=True, kw_only=True)
class StyledConfig(ProgressiveConfig):
    feature_weight: Weight = 0.0
    steady_weight: Weight = 0.0
    spread_weight: Weight = 0.0
    wide_boost: Positive = 1.0
    augment: bool = False


def _coarse(images: jax.Array) -> jax.Array:
    """The layout, colour and lighting: the images at no more than 16 px."""
    while images.shape[1] > 16:
        images = downsample(images)
    return images


def spread_gap(real: jax.Array, fake: jax.Array) -> jax.Array:
    """How far each coarse pixel's standard deviation over the batch is from the real images'.

    A generator's quickest way to new data is to fade every face towards that data's mean. This
    makes it keep the differences where the real faces have them, and drop them elsewhere.
    """
    wanted, made = (jnp.sqrt(_coarse(images).var(0) + 1e-4) for images in (real, fake))
    return jnp.maximum(wanted - made, _EXCESS * (made - wanted)).mean()


class Styled(ProgressiveGan):
    """A style-modulated generator and a projection discriminator, shared by all modalities."""

    config: StyledConfig
    sizes = (8, 16, 32, 64, 128, 256)

    @property
    def generator(self) -> Generator:
        return self.network(Generator, label_scale=self.config.label_scale)

    @property
    def discriminator(self) -> Discriminator:
        return self.network(Discriminator)

    @property
    def is_projected(self) -> bool:
        return self.config.feature_weight > 0 and self.resolution >= projected.MIN_SIZE

    @property
    def optimiser(self) -> optax.GradientTransformation:
        """Adam, with longer steps for wide matrices.

        A single rate is either too slow for those, or makes biases and narrow layers diverge.
        """

        def is_wide(x: jax.Array) -> bool:
            return x.ndim > 1 and min(x.shape[-1], x.size // x.shape[-1]) >= _WIDE

        boost = optax.masked(
            optax.scale(self.config.wide_boost), lambda layer: jax.tree.map(is_wide, layer)
        )
        return optax.chain(adam_without_momentum(self.config.learning_rate), boost)

    @property
    def updates(self) -> tuple[Update, ...]:
        adam, every = self.optimiser, self.config.penalty_every
        heads = [Update("heads", adam, (Loss(self.heads_loss),))] if self.is_projected else []
        steadiness = [Loss(self.steadiness, every)] if self.config.steady_weight else []
        return (
            Update("critic", adam, (Loss(self.discriminator_loss), Loss(self.penalty, every))),
            *heads,
            Update("generator", self.with_warmup(adam), (Loss(self.generator_loss), *steadiness)),
        )

    def init(self, key: jax.Array) -> Networks:
        networks = super().init(key)
        networks["critic"] |= ada.initial_state()
        return networks | (projected.init(key, self.resolution) if self.is_projected else {})

    def pretrained(self) -> Networks:
        return projected.pretrained() if self.is_projected else {}

    def label_inputs(self, layer: str, domain: Domain) -> list[Hashable]:
        return condition_names(domain) if layer.startswith(("mlp", "style_")) else []

    def discriminator_terms(
        self, networks: Networks, real: Images, fake: Images, batch: Batch, alpha: jax.Array
    ) -> Terms:
        both = side_by_side(*(self.augmented(networks, x, batch) for x in (real, fake)))
        scores, logits = self.discriminate(networks, both, batch, alpha)
        return self.objective.discriminator_terms(scores, logits, batch) | {
            "real_sign": Term(jnp.sign(scores[:, 0]).mean(), None),
            "chance": Term(networks["critic"]["augment"]["chance"], None),
        }

    def discriminator_loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        terms, _ = super().discriminator_loss(networks, batch, alpha)
        sign = terms["real_sign"].value
        return Outcome(terms, ada.update_ada(networks["critic"], sign, self.config.batch_size))

    def generator_terms(
        self, networks: Networks, fake: Images, batch: Batch, alpha: jax.Array
    ) -> Terms:
        seen = self.augmented(networks, fake, batch)
        outputs = self.discriminate(networks, seen, batch, alpha)
        terms = self.objective.generator_terms(*outputs, batch)
        if self.is_projected:
            value = self.projected_cost(networks, seen, 1)
            terms["features"] = Term(value, self.config.feature_weight)
        if self.config.spread_weight:
            value = spread_gap(self.reals(batch, alpha)[0], fake[0])
            terms["spread"] = Term(value, self.config.spread_weight)
        return terms

    def penalty(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        def score(x: Images) -> jax.Array:
            return self.discriminate(networks, self.augmented(networks, x, batch), batch, alpha)[0]

        real, (fake, _) = self.reals(batch, alpha), self.fakes(networks, batch, alpha)
        return Outcome(self.objective.penalty_terms(score, real, fake, batch))

    def heads_loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        sides = self.reals(batch, alpha), self.fakes(networks, batch, alpha)[0]
        real, fake = (self.augmented(networks, images, batch) for images in sides)
        value = self.projected_cost(networks, real, 1) + self.projected_cost(networks, fake, -1)
        return Outcome({"adversarial": Term(value)})

    def steadiness(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        """Penalises a change of pose, colour or lighting when only the conditions change."""
        relabelled = batch._replace(wanted=jnp.roll(batch.wanted, 1, axis=0))
        first, second = (self.fakes(networks, b, alpha)[0][0] for b in (batch, relabelled))
        change = _coarse(first - second)
        return Outcome({"steadiness": Term(jnp.abs(change).mean(), self.config.steady_weight)})

    def augmented(self, networks: Networks, images: Images, batch: Batch) -> Images:
        return ada.augmented(networks["critic"], images, batch) if self.config.augment else images

    def projected_cost(self, networks: Networks, images: Images, sign: int) -> jax.Array:
        """It sees only the first modality. The others benefit through the shared trunk."""
        scores = projected.scores(networks, images[0].astype(self.dtype))
        return jnp.stack([self.objective.cost(sign * level).mean() for level in scores]).sum()
