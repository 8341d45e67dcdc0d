"""Runs config files, and remembers those that register a method.

A run holds no code, so it names a user's config file only by an identifier. The identifier leads
to the file through the user's own cache, which lists only files that this user has loaded. Opening
someone else's run therefore never runs their code.
"""

import hashlib
import os
import sys
import traceback
import types
from pathlib import Path
from typing import TYPE_CHECKING

from mmface_jax.config.cache import cache_folder
from mmface_jax.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

# A wheel carries the folder inside the package. In a checkout it lies beside the package.
_PACKAGE = Path(__file__).resolve().parent.parent
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

PRESETS = (
    "arl", "base", "casia_nir_vis", "celeba_hq", "cogan", "custom", "demo", "finetune",
    "imdb_wiki", "regcgan", "stargan",
)  # fmt: skip
"""The configs that ship with the package. A user's own file may lie beside them."""

_running: list[Path] = []


def load_config(name: str | Path) -> "ConfigDict":
    """The config in a Python file, given by its path or by the name of one in `configs/`."""
    path = Path(name)
    if not path.is_file() and path.parent in (Path(), Path("configs")):
        path = CONFIGS / f"{path.stem}.py"
    if not path.is_file() or path.suffix != ".py":
        known = ", ".join(sorted(path.stem for path in CONFIGS.glob("*.py")))
        raise UserError(f"There is no config '{name}'. Give a Python file, or one of: {known}.")
    _running.append(path := path.resolve())
    # Dataclasses look their annotations up in `sys.modules`, where `runpy` leaves nothing.
    module = types.ModuleType(f"mmface_config_{_identifier(path)}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
        config = module.get_config()
        config.name = path.stem
    except Exception as error:  # It is the user's own code.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise UserError(
            f"{path}{''.join(lines[-1:])}: {repr(error)[:300]}. It must define get_config(), as "
            f"{CONFIGS / 'custom.py'} does."
        ) from error
    finally:
        _running.pop()
    if path.stem in PRESETS and path.parent == CONFIGS:
        config.preset = path.stem
    return config


def remember_running() -> str:
    """Records the config file that is being run, and returns its identifier. Otherwise, ""."""
    if not _running:
        return ""
    identifier = _identifier(_running[-1])
    (cache_folder("methods") / identifier).write_bytes(os.fsencode(_running[-1]))
    return identifier


def remembered(identifier: str) -> Path | None:
    """The config file with that identifier, if this user has loaded it and it is still there."""
    entries = (entry for entry in cache_folder("methods").iterdir() if entry.name == identifier)
    return next(filter(Path.is_file, (Path(os.fsdecode(e.read_bytes())) for e in entries)), None)


def _identifier(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
