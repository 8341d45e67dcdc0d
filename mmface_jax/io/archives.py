"""Listing zip and tar files so that they are read in place, and refusing unsafe ones."""

import functools
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from mmface_jax.errors import UserError

SEEKABLE = (".zip", ".tar")
UNSEEKABLE = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".7z.001", ".rar")
MAX_MEMBER_BYTES = 2**30
MAX_EXPANSION = 200
_HARMLESS_BYTES = 2**26


class Member(NamedTuple):
    """A file in an archive. `stamp` changes when the file does, and `read` is thread-safe."""

    name: str
    stamp: str
    read: Callable[[], bytes]


def read_slice(path: Path, start: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(length)


def list_members(path: Path) -> list[Member]:
    """Lists the files in a zip or an uncompressed tar."""
    if path.name.lower().endswith(UNSEEKABLE):
        raise UserError(f"{path} cannot be read in place. Unpack it, and give the folder.")
    return _tar_members(path) if path.suffix.lower() == ".tar" else _zip_members(path)


def _tar_members(path: Path) -> list[Member]:
    try:
        with tarfile.open(path, "r:") as archive:
            infos = [info for info in archive if info.isreg() and not info.issparse()]
            # tarfile takes a cut or damaged header for the end, which is really a block of zeros.
            if read_slice(path, archive.offset, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("unexpected end of data")
    except tarfile.TarError as error:
        raise UserError(
            f"{path} is not a complete, uncompressed tar ({error}). Download it again, or unpack "
            "it and give the folder."
        ) from None
    members = []
    for info in infos:
        _check_member(str(path), info.name, info.size)
        read = functools.partial(read_slice, path, info.offset_data, info.size)
        members.append(Member(info.name, f"{info.size} {info.mtime}", read))
    return members


def _zip_members(path: Path) -> list[Member]:
    try:
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        raise UserError(
            f"The names in {path} are not UTF-8. Unpack it, and give the folder."
        ) from None
    except zipfile.BadZipFile:
        raise UserError(
            f"{path} is not a folder, a tar or a complete zip. Give the folder of images."
        ) from None
    check_archive(str(path), archive)
    return [
        Member(info.filename, f"{info.file_size} {info.CRC}", functools.partial(archive.read, info))
        for info in archive.infolist()
    ]


def _check_member(archive: str, name: str, size: int) -> None:
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts:
        raise UserError(f"{archive} holds '{name}', which points outside its folder.")
    if size > MAX_MEMBER_BYTES:
        raise UserError(f"{archive} holds '{name}', which expands to over 1 GiB.")


def check_archive(name: str, archive: zipfile.ZipFile) -> None:
    """Checks a zip's directory. That is enough, because `zipfile` never reads past its sizes."""
    members = archive.infolist()
    for member in members:
        _check_member(name, member.filename, member.file_size)
        if member.flag_bits & 1:
            raise UserError(f"{name} needs a password. Unpack it, and give the folder.")
    size = sum(member.file_size for member in members)
    packed = archive.start_dir + 1
    if size > max(_HARMLESS_BYTES, MAX_EXPANSION * packed):
        raise UserError(
            f"{name} expands {size // packed} times, to {size >> 20} MiB. "
            f"The limit is {MAX_EXPANSION} times."
        )
