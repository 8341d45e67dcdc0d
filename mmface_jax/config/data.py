"""The `data.*` config keys, which say how a source is read."""

import dataclasses

from mmface_jax.config.names import listed
from mmface_jax.errors import UserError

ALIGNMENTS = ("auto", "yes", "no")


@dataclasses.dataclass(frozen=True)
class Options:
    """The keys are described in `configs/base.py`.

    Prepared data is matched to its source by a digest of this class's repr, so a new or renamed
    field would stop existing runs from resuming.
    """

    path: str
    labels: str = ""
    attributes: str = ""
    modalities: str = ""
    age: bool = True
    sketch: bool = True
    align: str = "auto"
    test_fraction: float = 0.05

    @property
    def chosen_attributes(self) -> list[str] | None:
        """The attributes that were asked for, or None for all that the data has."""
        return [] if self.attributes.strip().lower() == "none" else listed(self.attributes) or None

    def __post_init__(self) -> None:
        if self.align not in ALIGNMENTS:
            raise UserError(f"align is '{self.align}', but must be one of {', '.join(ALIGNMENTS)}.")
        if not 0 <= self.test_fraction <= 0.5:
            raise UserError(f"test_fraction is {self.test_fraction}, but must be from 0 to 0.5.")
