"""The skipped files and the warnings that are collected while data is prepared."""

import dataclasses
from collections.abc import Iterable


@dataclasses.dataclass
class Findings:
    """Each skipped file with its reason, and remarks on the data as a whole.

    `bad_files` counts the images that were wanted and could not be used.
    """

    skipped: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    bad_files: int = 0

    def skip(self, names: Iterable[str], reason: str) -> None:
        self.skipped.extend((name, reason) for name in names)
