"""What the `custom` recipe adds to Att2MFace's step."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mmface_jax.data.batch import Batch
from mmface_jax.methods.att2mface import Att2MFace
from mmface_jax.methods.base import Images, Loss, Networks, Outcome, Update
from mmface_jax.methods.noise import draw
from mmface_jax.methods.styled import feature_critic, networks
from mmface_jax.nn import augment
from mmface_jax.nn.pretrained import read_weights
from mmface_jax.nn.resampling import downsample

_WIDE = 24
_SURE_OF_REALS = 0.6
_IMAGES_TO_FULL_CHANCE = 20_000
_AUGMENT_STREAM = 10


class Styled(Att2MFace):
    generator_type, critic_type = networks.Generator, networks.Critic
    own_keys = Att2MFace.own_keys - {"generator_norm", "critic_norm", "minibatch_deviation"} | {
        "feature_weight", "steady_weight", "wide_boost", "augment",
    }  # fmt: skip
    sizes = (8, 16, 32, 64, 128, 256)

    @property
    def has_feature_critic(self) -> bool:
        return self.config["feature_weight"] > 0 and self.resolution >= feature_critic.MIN_SIZE

    @property
    def optimiser(self) -> optax.GradientTransformation:
        """Wide matrices take longer steps, which biases and narrow layers could not bear."""

        def wide(layer: Any) -> Any:
            return jax.tree.map(
                lambda x: x.ndim > 1 and min(x.shape[-1], x[..., 0].size) >= _WIDE, layer
            )

        boost = optax.masked(optax.scale(self.config["wide_boost"]), wide)
        return optax.chain(super().optimiser, boost)

    @property
    def updates(self) -> tuple[Update, ...]:
        critic, generator = super().updates
        helpers, losses = [], list(generator.losses)
        if self.has_feature_critic:
            helpers.append(Update("heads", self.optimiser, (Loss(self.heads_loss),)))
        if self.config["steady_weight"]:
            losses.append(Loss(self.steadiness, every=self.config["penalty_every"]))
        return critic, *helpers, Update("generator", generator.optimiser, tuple(losses))

    def init(self, key: jax.Array) -> Networks:
        result = super().init(key)
        result["critic"]["augment"] = {"chance": jnp.zeros(())}
        if self.has_feature_critic:
            images = jnp.zeros((1, self.resolution, self.resolution, 3))
            maps, backbone = feature_critic.Backbone().init_with_output(key, images)
            result.update(
                backbone=dict(backbone), heads=dict(feature_critic.Heads().init(key, maps))
            )
        return result

    def pretrained(self) -> Networks:
        if not self.has_feature_critic:
            return {}
        path = feature_critic.WEIGHTS.path()
        return {"backbone": {"params": read_weights(path, feature_critic.Backbone())}}

    def shown(self, networks: Networks, images: Images, batch: Batch) -> Images:
        if not self.config["augment"]:
            return images
        draws = draw(jax.random.uniform, batch, _AUGMENT_STREAM, augment.DRAWS)
        chance = networks["critic"]["augment"]["chance"]
        return tuple(augment.augment(x, draws, chance) for x in images)

    def adapt(self, networks: Networks, real_scores: jax.Array) -> Mapping[str, Any]:
        """Augments more while the critic is too sure of the reals (Karras, arXiv:2006.06676)."""
        push = jnp.sign(real_scores).mean() - _SURE_OF_REALS
        step = self.config["batch_size"] / _IMAGES_TO_FULL_CHANCE
        chance = networks["critic"]["augment"]["chance"] + step * jnp.sign(push)
        return {"augment": {"chance": chance.clip(0, 0.9)}}

    def heads_loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        real = self.feature_scores(networks, self.reals(batch, alpha), batch)
        fake = self.feature_scores(networks, self.fakes(networks, batch, alpha)[0], batch)
        value = jnp.stack([self.cost(s).mean() for s in (*real, *(-s for s in fake))]).sum()
        return Outcome(value, {"adversarial": value})

    def verdict(self, networks: Networks, fake: Images, batch: Batch, alpha: jax.Array) -> Outcome:
        total, terms, _ = super().verdict(networks, fake, batch, alpha)
        if not self.has_feature_critic:
            return Outcome(total, terms)
        scores = self.feature_scores(networks, fake, batch)
        value = jnp.stack([self.cost(s).mean() for s in scores]).sum()
        return Outcome(total + self.config["feature_weight"] * value, {**terms, "features": value})

    def steadiness(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        """Other conditions should leave a face's pose, colour and lighting as they are."""
        relabelled = batch._replace(wanted=jnp.roll(batch.wanted, 1, axis=0))
        first, second = (self.fakes(networks, b, alpha)[0][0] for b in (batch, relabelled))
        change = first - second
        while change.shape[1] > 16:
            change = downsample(change)
        value = jnp.abs(change).mean()
        return Outcome(self.config["steady_weight"] * value, {"steadiness": value})

    def feature_scores(self, networks: Networks, images: Images, batch: Batch) -> Any:
        """Of the first modality only: the others gain through the shared trunk."""
        (image,) = self.shown(networks, images[:1], batch)
        maps = feature_critic.Backbone().apply(networks["backbone"], image.astype(self.dtype))
        return feature_critic.Heads().apply(networks["heads"], maps)
