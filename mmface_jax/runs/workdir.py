"""Takes a folder or a bucket for one trainer, and leaves nothing there unless a run begins."""

import contextlib
import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from mmface_jax.config.cache import cache_folder
from mmface_jax.errors import UserError
from mmface_jax.io import buckets, files
from mmface_jax.runs.run import Run

# While this file exists, all that the folder holds was written by a start that has not finished.
_STARTING = ".starting"
_STARTED_FILES = "data", "demo_faces", "start", "checkpoints", "config.json", "labels.npz"
_LOCK = ".lock"


@contextlib.contextmanager
def claimed(place: str | Path) -> Iterator[Run]:
    """Yields the run at `place`, which need not exist yet, and keeps other trainers out."""
    if not buckets.is_url(place):
        with _locked(Path(place), place), _undone_unless_begun(run := Run(Path(place))):
            yield run
        return
    url = str(place).rstrip("/")
    # The copy has a fixed place, so that the next command can send what this one could not.
    home = cache_folder("uploads") / hashlib.sha256(url.encode()).hexdigest()[:16]
    copy = buckets.LocalCopy(url, home / "copy")
    with _locked(home, url), _locked(copy.on_disk, url):
        copy.recover_or_pull()
        try:
            with _undone_unless_begun(run := Run(copy.folder, copy, url)):
                yield run
        finally:
            copy.finish()


@contextlib.contextmanager
def _locked(folder: Path | None, name: object) -> Iterator[None]:
    """The system drops the lock when its holder dies. Folders that stay empty are removed."""
    if folder is None:
        yield
        return
    with files.folders(folder):
        try:
            (lock := filelock.FileLock(folder / _LOCK, blocking=False)).acquire()
        except filelock.Timeout:
            raise UserError(
                f"Another process is training {name}. Stop it, or choose another --workdir."
            ) from None
        try:
            yield
        finally:
            lock.release()
            if not Run(folder).exists:
                (folder / _LOCK).unlink(missing_ok=True)


@contextlib.contextmanager
def _undone_unless_begun(run: Run) -> Iterator[None]:
    marker, owned = run.folder / _STARTING, {*_STARTED_FILES, run.metrics.name}
    if not run.exists:
        visible = {path.name for path in run.folder.glob("[!.]*")}
        if visible - (owned if marker.exists() else set()):
            raise UserError(f"{run} is not empty, and is not a run. Choose another --workdir.")
        run.folder.mkdir(parents=True, exist_ok=True)
        files.write_bytes(marker, b"")
    try:
        yield
    finally:
        for path in () if run.exists else (run.folder / name for name in owned):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        marker.unlink(missing_ok=True)
