"""StarGAN v2's training step (its equation 5), on real images of every modality."""

import dataclasses
import functools
from typing import Annotated, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax

from mmface_jax.config import parse
from mmface_jax.config.schema import ARCHITECTURE, GanConfig, Positive, Weight
from mmface_jax.data.batch import Batch
from mmface_jax.methods.att2mface import Att2MFace, Att2MFaceConfig
from mmface_jax.methods.base import Loss, Networks, Outcome, Term, Terms, Update
from mmface_jax.methods.colour import as_colour
from mmface_jax.methods.gan import Gan, adam_without_momentum, real_images
from mmface_jax.methods.noise import draw
from mmface_jax.methods.objective import r1_penalty
from mmface_jax.methods.stargan.networks import Encoder, Generator
from mmface_jax.nn.activation import Normalisation

_DOMAINS, _FIRST_STYLE, _SECOND_STYLE = range(3)
_WEIGHT_DECAY = 1e-4
# What the latent-guided and reference-guided updates train, and at what multiple of the rate.
_RATES = {
    "latent": {"translator": 1.0, "style_encoder": 1.0, "mapping": 0.01},
    "reference": {"translator": 1.0},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class StarGanConfig(GanConfig):
    """Apart from `translator_width`, these keys describe the Att2MFace source."""

    translator_width: Annotated[Positive, ARCHITECTURE] = 1.0
    label_scale: Annotated[Weight, ARCHITECTURE] = 1.0
    generator_norm: Annotated[Normalisation, ARCHITECTURE] = "feature"
    standardise: Annotated[bool, ARCHITECTURE] = False


class Task(NamedTuple):
    """Real images, their domains, the target domains, and two styles of each target."""

    images: jax.Array
    origins: jax.Array
    targets: jax.Array
    styles: list[jax.Array]


class StarGan(Gan):
    """Choi, Uh, Yoo and Ha, "StarGAN v2" (arXiv:1912.01865), after a frozen Att2MFace."""

    config: StarGanConfig
    sizes = (8, 16, 32, 64, 128, 256)
    translates = True

    @property
    def generator(self) -> Generator:
        config, domain = parse.build(Att2MFaceConfig, parse.flat(self.config)), self.domain
        source = Att2MFace(config, domain, self.resolution, self.dtype.name).generator
        return Generator(source, self.config.translator_width, self.modalities, self.dtype)

    @property
    def discriminator(self) -> Encoder:
        return Encoder(self.config.translator_width, 1, self.dtype)

    def init(self, key: jax.Array) -> Networks:
        first, second = jax.random.split(key)
        domains = jnp.zeros((1, len(self.modalities)))
        image, generator = self.generator.init_with_output(
            first, *self.blank_inputs(), domains, method="every_part"
        )
        critic = {
            **self.discriminator.init(second, image, domains),
            "clock": {"steps": jnp.zeros(())},
        }
        return {"generator": dict(generator), "critic": critic}

    @property
    def updates(self) -> tuple[Update, ...]:
        adam = optax.chain(
            optax.add_decayed_weights(_WEIGHT_DECAY),
            adam_without_momentum(self.config.learning_rate),
        )
        networks = (
            ("critic", self.guided_discriminator_loss, dict.fromkeys(_RATES)),
            ("generator", self.guided_generator_loss, _RATES),
        )
        return tuple(
            Update(name, adam, (Loss(functools.partial(loss, guide)),), rates[guide])
            for name, loss, rates in networks
            for guide in _RATES
        )

    def guided_discriminator_loss(
        self, guide: str, networks: Networks, batch: Batch, _: jax.Array
    ) -> Outcome:
        score = self.discriminator.bind(networks["critic"])
        task = self.task(guide, networks, batch)
        fake = self.translate(networks, task.images, task.styles[0], task.targets)
        on_real, on_fake = score(task.images, task.origins), score(fake, task.targets)
        terms = {
            "adversarial": (jax.nn.softplus(-on_real) + jax.nn.softplus(on_fake)).mean(),
            "penalty": r1_penalty(lambda x: score(x[0], task.origins), (task.images,)) / 2,
        }
        steps = networks["critic"]["clock"]["steps"] + 1 / len(_RATES)
        return Outcome(_named(guide, terms), {"clock": {"steps": steps}})

    def guided_generator_loss(
        self, guide: str, networks: Networks, batch: Batch, _: jax.Array
    ) -> Outcome:
        part = functools.partial(self.part, networks)
        images, origins, targets, styles = self.task(guide, networks, batch)
        fake, other = (self.translate(networks, images, style, targets) for style in styles)
        back = self.translate(networks, fake, part("encode", images, origins), origins)
        scores = self.discriminator.bind(networks["critic"])(fake, targets)
        terms = {
            "adversarial": jax.nn.softplus(-scores).mean(),
            "style": jnp.abs(part("encode", fake, targets) - styles[0]).mean(),
            "cycle": jnp.abs(back - images).mean(),
        }
        remaining = (1 - networks["critic"]["clock"]["steps"] / self.config.steps).clip(0)
        diversity = Term(jnp.abs(fake - jax.lax.stop_gradient(other)).mean(), -remaining)
        return Outcome(_named(guide, terms) | {f"{guide}_diversity": diversity})

    def task(self, guide: str, networks: Networks, batch: Batch) -> Task:
        def chosen(domains: jax.Array, shift: int = 0) -> jax.Array:
            return jnp.einsum("mnhwc,nm->nhwc", jnp.roll(reals, shift, axis=1), domains)

        count = len(self.modalities)
        reals = jnp.stack([as_colour(x) for x in real_images(batch)])
        draws = draw(jax.random.uniform, batch, _DOMAINS, 2)
        origins, targets = jax.nn.one_hot((draws.T * count).astype(int), count)
        if guide == "latent":
            latents = (self.latents(batch, stream) for stream in (_FIRST_STYLE, _SECOND_STYLE))
            styles = [self.part(networks, "map", z, targets) for z in latents]
        else:
            references = (chosen(targets, shift) for shift in (1, 2))
            styles = [self.part(networks, "encode", x, targets) for x in references]
        return Task(chosen(origins), origins, targets, styles)

    def translate(
        self, networks: Networks, images: jax.Array, style: jax.Array, domains: jax.Array
    ) -> jax.Array:
        """A grey domain's images are grey, as they will be when they are generated."""
        is_grey = domains @ jnp.array([float(m.channels == 1) for m in self.modalities]) > 0
        x = self.part(networks, "translate", images, style)
        return jnp.where(is_grey[:, None, None, None], x.mean(-1, keepdims=True), x)

    def part(self, networks: Networks, name: str, *inputs: jax.Array) -> jax.Array:
        return cast(jax.Array, self.generator.apply(networks["generator"], *inputs, method=name))


def _named(guide: str, terms: dict[str, jax.Array]) -> Terms:
    return {f"{guide}_{name}": Term(value) for name, value in terms.items()}
