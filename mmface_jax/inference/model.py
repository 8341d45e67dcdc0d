"""A trained model, as its users see it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from mmface_jax.data.conditions import AGE, AGE_MIDDLES, MAX_AGE, UNKNOWN, Value, age_group
from mmface_jax.errors import UserError
from mmface_jax.inference.codes import Code
from mmface_jax.inference.generator import Attributes, Pictures, TrainedGenerator
from mmface_jax.runs.modelfile import open_model

if TYPE_CHECKING:
    from mmface_jax.inference.editing import Aged, Ages, Edited, EditOptions
    from mmface_jax.inference.portrait import Picture
    from mmface_jax.inference.survey import Survey

Like = Code | int | str | Path
Details = dict[str, float | str | None]

AMOUNT = 0.4
MAX_FACES = 100_000
MAX_FRAMES = 1000


class Faces(dict[str, np.ndarray]):
    """Per modality, uint8 [count, height, width, channels].

    Attributes:
        details: Each face's seed and conditions.
        codes: Each face's latent and labels, which `generate` takes as `like`.
    """

    def __init__(self, pictures: Pictures, details: list[Details], codes: list[Code]) -> None:
        super().__init__(pictures)
        self.details, self.codes = details, codes


class Model(TrainedGenerator):
    """Generates faces from descriptions, and ages and edits real ones."""

    def generate(
        self,
        attributes: Attributes = None,
        age: float | str | None = None,
        count: int = 8,
        seed: int = 0,
        like: Like | None = None,
        amount: float = AMOUNT,
    ) -> Faces:
        """Faces with the seeds `seed`, `seed + 1` and so on.

        Args:
            attributes: Such as {"Smiling": True} or "no Eyeglasses, hair=grey, skin_tone=0.7".
                The others are the seed's own, unless these rule them out.
            age: Years, or a group such as "60+".
            like: A face to vary: a generated PNG or one of an earlier result's `codes`, whose
                conditions stay unless given. Or a seed, with the conditions that it had before.
            amount: How far to vary it, from 0 (not at all) to 1 (a stranger).
        """
        codes = self.draw_codes(attributes, age, count, seed, like, amount)
        labels = np.stack([code.labels for code in codes])
        return Faces(self.render(*self.inputs_of(codes)), self.details(labels, seed, like), codes)

    def inputs(
        self, attributes: Attributes = None, age: float | str | None = None, count: int = 8,
        seed: int = 0,
    ) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
        """The latents and the conditions from which `apply` makes `generate`'s faces."""
        latents, labels = self.draw(attributes, age, count, seed)
        return latents, self.schema.encode(labels)

    def adjust(
        self,
        face: Like,
        attributes: Mapping[str, Value] | None = None,
        age: float | str | None = None,
    ) -> Pictures:
        """One generated face under other conditions. Attributes may be anywhere from 0 to 1."""
        return self.render(*self.inputs_of([self.adjusted(face, attributes, age)]))

    def adjusted(
        self,
        face: Like,
        attributes: Mapping[str, Value] | None = None,
        age: float | str | None = None,
    ) -> Code:
        """The code of `adjust`'s face, which keeps those levels when it is saved or varied."""
        code = self._code(face, None, None)
        labels, levels = code.labels.copy(), dict(code.levels)
        for name, value in (attributes or {}).items():
            if self.schema.kinds[column := self.schema.column(name)]:
                labels[column] = self.request({name: value}, None)[column]
            elif isinstance(value, str) or not 0 <= value <= 1:
                raise UserError(f"'{name}' must be from 0 to 1, not {value}.")
            else:
                labels[column], levels[self.attributes[column]] = value > 0.5, float(value)
        if age is not None:
            column, group = self.schema.column(AGE.name), age_group(age, exact=True)
            known = self.file.trained_values(column)
            labels[column] = known[np.abs(known - group).argmin()]
            levels[AGE.name] = float(AGE_MIDDLES[group] if isinstance(age, str) else age)
        return code._replace(labels=labels, levels=levels)

    def levels(self, code: Code) -> dict[str, float | str]:
        """A face's conditions as `adjust` takes them, with its "age" in years."""
        levels = self.schema.describe(code.labels)
        if self.ages:
            levels[AGE.name] = AGE_MIDDLES[code.labels[self.schema.column(AGE.name)]]
        return {**levels, **code.levels}

    def survey(self, picture: "Picture") -> "Survey":
        """Finds a picture's faces, and tells a sketch from a photo."""
        from mmface_jax.inference.survey import survey

        return survey(self, picture)

    def age(
        self,
        photo: "Picture",
        to: "Ages" = (),
        attributes: Attributes = None,
        **options: Unpack["EditOptions"],
    ) -> "Aged":
        """The photo with its face at other ages. The options are `mmface age`'s flags."""
        from mmface_jax.inference import editing  # It loads OpenCV, which `generate` need not.

        return editing.age(self, photo, to, attributes, **options)

    def edit(
        self,
        picture: "Picture",
        attributes: Attributes = None,
        age: float | str | None = None,
        **options: Unpack["EditOptions"],
    ) -> "Edited":
        """A real face in every modality, changed. The options are `mmface edit`'s flags."""
        from mmface_jax.inference import editing

        return editing.edit(self, picture, attributes, age, **options)

    def interpolate(
        self,
        attribute: str | None = None,
        seeds: Sequence[int] = (0,),
        attributes: Attributes = None,
        age: float | str | None = None,
        frames: int = 24,
    ) -> Pictures:
        """Frames in which one face changes in `attribute`, or turns into the other `seeds`.

        All frames otherwise have the first seed's conditions.
        """
        if not 2 <= frames <= MAX_FRAMES:
            raise UserError(f"frames must be from 2 to {MAX_FRAMES}.")
        if not seeds or (attribute is None) == (len(seeds) == 1):
            raise UserError("Give an attribute and at most one seed, or two or more seeds.")
        latents, labels = self.draw(attributes, age, 1, seeds[0])
        if attribute is None:
            latents = np.concatenate([self.draw(attributes, age, 1, seed)[0] for seed in seeds])
        else:
            column = self.schema.column(attribute)
            values = self.file.trained_values(column)
            labels = labels.repeat(len(values), axis=0)
            labels[:, column] = values
        weights = _blend_weights(len(latents), frames)
        # A plain mix of two latents is shorter than any that the generator was trained on.
        latents = weights @ latents / np.linalg.norm(weights, axis=1, keepdims=True)
        return self.render(
            latents, _blend_weights(len(labels), frames) @ self.schema.encode(labels)
        )

    def export(self, folder: str | Path, force: bool = False) -> None:
        """Writes the small folder that `load` opens and that can be shared."""
        self.file.write(Path(folder), force)

    def draw(
        self,
        attributes: Attributes,
        age: float | str | None,
        count: int,
        seed: int,
        like: Like | None = None,
        amount: float = AMOUNT,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The latents and full labels of `generate`'s faces."""
        if not 1 <= count <= MAX_FACES:
            raise UserError(f"count must be from 1 to {MAX_FACES}.")
        if seed < 0:
            raise UserError("seed must not be negative.")
        wanted = self.request(attributes, age)
        if like is not None:
            if not 0 <= amount <= 1:
                raise UserError(f"amount must be from 0 to 1, not {amount}.")
            code = self._code(like, attributes, age)
            labels = np.where(wanted == UNKNOWN, code.labels, wanted)
            varied = [code.varied(amount, seed + index) for index in range(count)]
            return np.stack(varied), np.tile(labels, (count, 1))
        rngs = [np.random.default_rng(seed + index) for index in range(count)]
        latents = [rng.standard_normal(self.latent_size, np.float32) for rng in rngs]
        pool, anyone = self.file.pool, np.full_like(wanted, UNKNOWN)
        people = [pool.adapt(pool.complete(rng, anyone), wanted) for rng in rngs]
        return np.stack(latents), np.stack(people)

    def draw_codes(
        self, attributes: Attributes = None, age: float | str | None = None, count: int = 8,
        seed: int = 0, like: Like | None = None, amount: float = AMOUNT,
    ) -> list[Code]:  # fmt: skip
        """The codes of `generate`'s faces. A variation keeps the levels that are not asked anew."""
        codes = self.codes(*self.draw(attributes, age, count, seed, like, amount))
        if like is None:
            return codes
        free = self.request(attributes, age) == UNKNOWN
        levels = self._code(like, attributes, age).levels
        kept = {name: level for name, level in levels.items() if free[self.schema.column(name)]}
        return [code._replace(levels=kept) for code in codes]

    def inputs_of(self, codes: Sequence[Code]) -> tuple[np.ndarray, np.ndarray]:
        """The latents and the conditions from which `apply` makes these faces."""
        conditions = self.schema.encode(np.stack([code.labels for code in codes]))
        for row, code in zip(conditions, codes, strict=True):
            for name, level in code.levels.items():
                column = self.schema.column(name)
                if name in self.attributes:
                    row[column] = 2 * level - 1
                    continue
                known = self.file.trained_values(column)
                places = np.arange(len(known))
                place = np.interp(level, np.take(AGE_MIDDLES, known), places)
                row[self.schema.spans[column].start + known] = (1 - np.abs(place - places)).clip(0)
        return np.stack([code.latent for code in codes]), conditions

    def codes(self, latents: np.ndarray, labels: np.ndarray) -> list[Code]:
        return [Code(*pair, self.file.fingerprint) for pair in zip(latents, labels, strict=True)]

    def _code(self, like: Like, attributes: Attributes, age: float | str | None) -> Code:
        if isinstance(like, (int, np.integer)):
            return self.codes(*self.draw(attributes, age, 1, int(like)))[0]
        if not isinstance(like, (Code, str, Path)):
            raise UserError("A face is given by its seed, its PNG's path or one of `faces.codes`.")
        code = like if isinstance(like, Code) else Code.read(Path(like))
        shapes = (self.latent_size,), (len(self.schema.fields),)
        if (code.model, (code.latent.shape, code.labels.shape)) != (self.file.fingerprint, shapes):
            raise UserError("That face was made by another model. Give the same --model.")
        if not self._is_sound(code):
            raise UserError("That face's conditions are damaged. Use another copy of it.")
        return code

    def _is_sound(self, code: Code) -> bool:
        sizes = self.schema.sizes
        highest = dict.fromkeys(self.attributes, 1) | ({AGE.name: MAX_AGE} if self.ages else {})
        return all(0 <= x < size for x, size in zip(code.labels, sizes, strict=True)) and all(
            0 <= level <= highest.get(name, -1) for name, level in code.levels.items()
        )

    def details(self, labels: np.ndarray, seed: int, like: Like | None) -> list[Details]:
        """Each face's seed and conditions. A variation has no seed that would reproduce it."""
        seeds = (seed + index if like is None else None for index in range(len(labels)))
        return [{"seed": s, **self.schema.describe(r)} for s, r in zip(seeds, labels, strict=True)]


def _blend_weights(stops: int, frames: int) -> np.ndarray:
    """The [frames, stops] weights that interpolate linearly from each stop to the next."""
    return (1 - np.abs(np.linspace(0, stops - 1, frames)[:, None] - np.arange(stops))).clip(0)


def load(source: str | Path | None = None) -> Model:
    """Opens a run, RUN@STEP or an exported folder. With no argument, it opens the bundled model."""
    return Model(open_model(source))
