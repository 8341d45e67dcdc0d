"""The description that a data set shares with every model trained on it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from mmface_jax.data.conditions import Schema

Window = tuple[tuple[float, float], ...]
"""The raw values that become black and white: one pair per channel, or one for all."""


@dataclasses.dataclass(frozen=True)
class Modality:
    """One kind of image of a face, such as a photo or a sketch.

    Attributes:
        name: Such as "visible", "sketch" or "nir".
        channels: 1 for grey, 3 for colour.
        window: For images of more than 8 bits, the linear mapping to 8 bits.
        derived_from: For a sketch that was computed from photos, their modality.
    """

    name: str
    channels: int
    window: Window | None = None
    derived_from: str | None = None


@dataclasses.dataclass(frozen=True)
class Domain:
    """The conditions, the modalities, and where the face lies in the frame.

    Attributes:
        template: The eyes, nose tip and mouth corners as (x, y) fractions of the image's side,
            or None if they could not be measured.
    """

    schema: Schema
    modalities: tuple[Modality, ...]
    template: tuple[tuple[float, float], ...] | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        modalities = tuple(
            Modality(**{**m, "window": m["window"] and tuple(map(tuple, m["window"]))})
            for m in stored["modalities"]
        )
        template = stored["template"] and tuple((x, y) for x, y in stored["template"])
        return cls(Schema.from_json(stored["schema"]), modalities, template)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(modality.name for modality in self.modalities)
