"""Loading, overriding, checking and comparing configs."""

import ast
import difflib
import math
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mmface_jax.errors import UserError

# A wheel carries the folder inside the package. In a checkout it lies beside it.
_PACKAGE = Path(__file__).parent.parent
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_config(name: str | Path) -> ConfigDict:
    """The config in a Python file, given by its path or by the name of one in `configs/`."""
    path = Path(name)
    if not path.is_file() and path.parent in (Path(), Path("configs")):
        path = CONFIGS / f"{path.stem}.py"
    if not path.is_file() or path.suffix != ".py":
        known = ", ".join(sorted(path.stem for path in CONFIGS.glob("*.py")))
        raise UserError(f"There is no config '{name}'. Give a Python file, or one of: {known}.")
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except Exception as error:  # It is the user's own code.
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        raise UserError(
            f"{path}{f', line {lines[-1]}' if lines else ''}: {repr(error)[:200]}. It must define "
            f"get_config(), as {CONFIGS / 'custom.py'} does."
        ) from error
    config.name = path.stem
    return config.lock()


def flat(config: Mapping[str, Any]) -> dict[str, Any]:
    """The values under dotted keys, with lists as tuples, as they are before JSON."""
    result = {}
    for key, value in config.items():
        if isinstance(value, (Mapping, ConfigDict)):
            result.update({f"{key}.{inner}": v for inner, v in flat(value).items()})
        else:
            result[key] = tuple(value) if isinstance(value, list) else value
    return result


def stored_config(stored: Mapping[str, Any]) -> ConfigDict:
    """A run's config. A key that is newer than the run has its value from `base`."""
    config = load_config("base")
    config.update_from_flattened_dict(flat(stored))
    return config


def override(config: ConfigDict, overrides: Mapping[str, str]) -> None:
    """Applies `--config.KEY=VALUE` flags."""
    current = flat(config)
    for key, text in overrides.items():
        if key not in current:
            close = difflib.get_close_matches(key, current, 3, 0.5)
            hint = f"Did you mean {' or '.join(close)}?" if close else f"See {CONFIGS / 'base.py'}."
            raise UserError(f"The config has no key '{key}'. {hint}")
        config.update_from_flattened_dict({key: _parse(key, text, type(current[key]))})


def _parse(key: str, text: str, kind: type) -> Any:
    try:
        if kind is bool:
            return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
        if kind is tuple:
            return tuple(float(part) for part in ast.literal_eval(f"[{text.strip('()[]')}]"))
        if kind is float and not math.isfinite(float(text)):
            raise ValueError
        return kind(text)
    except (KeyError, ValueError, SyntaxError, TypeError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}
        raise UserError(
            f"{key} must be {wanted.get(kind, 'numbers with commas between')}, not '{text}'."
        ) from None


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """By key, how two flat mappings differ."""
    return {
        key: f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    }
