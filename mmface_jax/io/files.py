"""Atomic writes, clear errors for files, and the format version of stored data."""

import contextlib
import dataclasses
import json
import logging
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mmface_jax.errors import UserError

log = logging.getLogger(__name__)

FORMAT = 2
"""The version of runs, exported models and prepared data."""


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a failed write, such as one to a full disk, with the file and the cure."""
    try:
        yield
    except OSError as error:
        raise unwritable(path, error.strerror or str(error)) from error


def unwritable(path: Path, cause: str) -> UserError:
    return UserError(
        f"{path} cannot be written ({cause}). Check that its disk has room and that you may write "
        "there, then repeat the command."
    )


@contextlib.contextmanager
def reading(path: Path, cure: str) -> Iterator[None]:
    """Reports a damaged file. Each parser has its own kinds of error, so all kinds are caught."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{path} is damaged ({repr(error)[:200]}). {cure}") from error


def write_bytes(path: Path, data: bytes) -> None:
    """Replaces `path` atomically, so that a kill or a full disk leaves its old content."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with writing(path):
            partial.write_bytes(data)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, default=dataclasses.asdict) + "\n")


def read_json(path: Path) -> Any:
    with reading(path, "Restore it from a copy."):
        return json.loads(path.read_text(encoding="utf-8-sig"))


def write_manifest(path: Path, value: Mapping[str, object]) -> None:
    write_json(path, {**value, "format": FORMAT})


def read_manifest(path: Path) -> dict[str, Any]:
    manifest = read_json(path)
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        raise UserError(f"{path} was not written by mmface.")
    if manifest["format"] > FORMAT:
        raise UserError(
            f"{path} has format {manifest['format']}, and this mmface reads up to {FORMAT}. "
            "Upgrade mmface_jax."
        )
    return manifest


@contextlib.contextmanager
def folders(*paths: Path) -> Iterator[None]:
    """Makes any missing folders for the block, and afterwards removes those that stayed empty."""
    missing = {folder for path in paths for folder in (path, *path.parents) if not folder.exists()}
    try:
        for path in paths:
            with writing(path):
                path.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for folder in sorted(missing, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()


def claimed(paths: Iterable[Path], force: bool) -> contextlib.AbstractContextManager[None]:
    """A block that may write `paths`. Without `force`, it is refused if any of them exists."""
    paths = list(paths)
    taken = [path for path in paths if path.exists()]
    if taken and not force:
        raise UserError(f"{taken[0]} already exists. Choose another --out, or add --force.")
    parents = {path.parent for path in paths}
    if blocked := next(filter(Path.is_file, parents), None):
        raise UserError(f"{blocked} is a file. Give --out a folder.")
    return folders(*parents)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds a hidden lock file beside `path`. The system drops the lock if its holder dies."""
    import filelock  # Slow to import.

    marker = path.with_name(f".{path.name}.lock")
    with folders(path.parent):
        lock = filelock.FileLock(marker)
        while not lock.is_locked:
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                file = marker.open("a")
            with file, contextlib.suppress(FileNotFoundError):
                try:
                    lock.acquire(timeout=0)
                except filelock.Timeout:
                    log.info("Waiting for another process, which is writing %s.", path)
                    lock.acquire()
                # The previous holder deletes the file, and a lock on that excludes nobody.
                if not os.fstat(file.fileno()).st_nlink:
                    lock.release()
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows deletes it on release instead.
                marker.unlink()
            lock.release()


@contextlib.contextmanager
def building(folder: Path) -> Iterator[Path]:
    """Yields a hidden folder, which replaces `folder` if the block fills it and succeeds.

    A second process that builds the same folder waits for the first.
    """
    folder = folder.resolve()
    partial, old = (folder.with_name(f".{folder.name}.{end}") for end in ("partial", "old"))
    with locked(folder), contextlib.ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, partial, ignore_errors=True)
        shutil.rmtree(partial, ignore_errors=True)
        with writing(folder):
            partial.mkdir()
        yield partial
        if any(partial.iterdir()):
            with writing(folder):
                shutil.rmtree(old, ignore_errors=True)
                if folder.exists():
                    folder.rename(old)
                try:
                    partial.rename(folder)
                except BaseException:
                    if old.exists():
                        old.rename(folder)
                    raise
            shutil.rmtree(old, ignore_errors=True)
