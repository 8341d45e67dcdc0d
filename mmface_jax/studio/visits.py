"""What the server holds for each open page, and when it lets go of it."""

import contextlib
import dataclasses
import secrets
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from mmface_jax.studio.job import Choices, Job

PATIENCE = 600
"""The seconds of silence after which a page is taken to have gone."""


@dataclasses.dataclass
class Upload:
    """A picture and all that follows from it, so that none of it can outlive the picture.

    Attributes:
        faces: A close-up of each face that was found.
        generated: It is a generated PNG, which is always taken as cropped.
        shown: Which of the job's results is compared with the original.
    """

    path: Path
    preview: Path
    faces: list[Path]
    generated: bool
    choices: Choices
    job: Job | None = None
    shown: int = 0

    def replace_job(self, job: Job | None) -> None:
        if self.job:
            self.job.cancel()
        self.job, self.shown = job, 0


@dataclasses.dataclass
class Visit:
    """One page's state. `expired` says that the page came back after its upload was removed."""

    key: str
    seen: float
    expired: bool = False
    upload: Upload | None = None

    def replace_upload(self, upload: Upload | None) -> None:
        old, self.upload, self.expired = self.upload, upload, False
        if old:
            old.replace_job(None)
            shutil.rmtree(old.path.parent, ignore_errors=True)


class Visits:
    """The open pages. Gradio receives uploads in the folders of `inbox`."""

    def __init__(self, inbox: Path, clock: Callable[[], float] = time.time) -> None:
        self._inbox, self._clock = inbox, clock
        self._visits: dict[str, Visit] = {}

    def find(self, key: str | None) -> Visit:
        if not (visit := self._visits.get(key or "")):
            visit = Visit(secrets.token_urlsafe(), self._clock(), expired=key is not None)
            self._visits[visit.key] = visit
        visit.seen = self._clock()
        return visit

    def leave(self, key: str) -> None:
        if visit := self._visits.pop(key, None):
            visit.replace_upload(None)

    def sweep(self) -> None:
        """Removes what belongs to pages that went without saying so, even in mid-upload."""
        oldest = self._clock() - PATIENCE
        for visit in [*self._visits.values()]:
            if visit.seen < oldest:
                self.leave(visit.key)
        for path in [*self._inbox.glob("*"), *self._inbox.glob("*/*")]:
            with contextlib.suppress(FileNotFoundError):  # A page may claim it meanwhile.
                if path.is_file() and path.stat().st_mtime < oldest:
                    path.unlink()

    def close(self) -> None:
        for key in [*self._visits]:
            self.leave(key)
