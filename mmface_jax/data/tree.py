"""A folder or a zip, seen as a list of files."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from mmface_jax.errors import UserError
from mmface_jax.io import images
from mmface_jax.io.archives import check_archive

# A run or prepared data kept inside its source is not part of that source.
_OUR_FOLDERS = {"run.json", "prepared.json"}


def _is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def basename(name: str) -> str:
    return name.rpartition("/")[2]


def without_suffix(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in images.SUFFIXES else name


class Tree:
    """Files by their relative names, written with forward slashes. Junk is left out.

    Attributes:
        stamps: For each file, in order of name, a cheap sign of whether it has changed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._members: dict[str, zipfile.ZipInfo] = {}
        stamps = dict(self._walk(str(path), "", frozenset())) if path.is_dir() else self._open_zip()
        self.stamps = dict(sorted(stamps.items()))
        self.images = [name for name in self.stamps if without_suffix(name) != name]

    def named(self, *names: str) -> str | None:
        """The least deep file that has one of these lower-case names."""
        found = (name for name in self.stamps if basename(name).lower() in names)
        return min(found, key=lambda name: name.count("/"), default=None)

    def read(self, name: str) -> bytes:
        try:
            if self._members:
                return self._zip.read(self._members[name])
            with open(os.path.join(self.path, name), "rb") as file:
                return file.read()
        except (OSError, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
            raise UserError(f"{name} cannot be read ({error})") from None

    def _walk(self, folder: str, prefix: str, above: frozenset[str]) -> Iterator[tuple[str, str]]:
        real = os.path.realpath(folder)
        entries = [] if real in above else list(os.scandir(folder))
        if prefix and any(entry.name in _OUR_FOLDERS for entry in entries):
            return
        for entry in entries:
            if _is_junk(entry.name):
                continue
            if entry.is_dir():
                yield from self._walk(entry.path, f"{prefix}{entry.name}/", above | {real})
            elif entry.is_file():
                status = entry.stat()
                yield prefix + entry.name, f"{status.st_size} {status.st_mtime_ns}"

    def _open_zip(self) -> dict[str, str]:
        try:
            self._zip = zipfile.ZipFile(self.path, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            raise UserError(
                f"The names in {self.path} are not UTF-8. Unpack it, and give the folder."
            ) from None
        except zipfile.BadZipFile:
            raise UserError(
                f"{self.path} is neither a folder nor a complete zip. Give the folder of images."
            ) from None
        check_archive(str(self.path), self._zip)
        for member in self._zip.infolist():
            parts = [part for part in member.filename.replace("\\", "/").split("/") if part != "."]
            if parts and parts[-1] and not any(map(_is_junk, parts)):
                self._members["/".join(parts)] = member
        return {name: f"{member.file_size} {member.CRC}" for name, member in self._members.items()}
