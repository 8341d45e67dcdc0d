"""Turns the values of config files, flags and stored JSON into config dataclasses."""

import dataclasses
import math
import numbers
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from mmface_jax.config.schema import Bounds
from mmface_jax.errors import UserError

Config = TypeVar("Config")
Values = dict[str, object]
"""Config values by dotted key, such as "data.path"."""

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def flat(config: object) -> Values:
    """The values of a config dataclass or of nested mappings. JSON's lists become tuples."""
    values: Values = {}
    for key, value in (config if isinstance(config, Mapping) else vars(config)).items():
        if isinstance(value, Mapping) or dataclasses.is_dataclass(value):
            values.update({f"{key}.{inner}": item for inner, item in flat(value).items()})
        else:
            values[key] = tuple(value) if isinstance(value, list) else value
    return values


def _hints(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def keys_of(kind: type) -> dict[str, object]:
    """The type annotation of each dotted key of a config dataclass."""
    return flat({
        key: keys_of(hint) if dataclasses.is_dataclass(hint) and isinstance(hint, type) else hint
        for key, hint in _hints(kind).items()
    })  # fmt: skip


def build(kind: type[Config], values: Mapping[str, object], prefix: str = "") -> Config:
    """Checks dotted values and builds the dataclass. Keys that it does not have are ignored."""
    fields: Values = {}
    for name, hint in _hints(kind).items():
        if dataclasses.is_dataclass(hint) and isinstance(hint, type):
            fields[name] = build(hint, values, f"{prefix}{name}.")
        elif (key := prefix + name) in values:
            fields[name] = _checked(key, hint, values[key])
    return kind(**fields)


def from_text(key: str, hint: object, text: str) -> object:
    """The value of a `--config.KEY=TEXT` flag."""
    kind, _ = _split(hint)
    if typing.get_origin(kind) is tuple:
        parts = filter(str.strip, text.strip("()[]").split(","))
        return tuple(from_text(key, typing.get_args(kind)[0], part.strip()) for part in parts)
    try:
        return _TRUTHS[text.lower()] if kind is bool else kind(text) if kind in _KINDS else text
    except (KeyError, ValueError):
        raise UserError(f"{key} must be {_KINDS[kind]}, not '{text}'.") from None


def differences(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, str]:
    """A sentence for each key whose value differs between two flat mappings."""
    return {
        key: f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    }


def _split(hint: object) -> tuple[Any, tuple[object, ...]]:
    """An annotation's plain type, and its `Annotated` metadata."""
    kind, *metadata = typing.get_args(hint) if typing.get_origin(hint) is Annotated else (hint,)
    return kind, tuple(metadata)


def _checked(key: str, hint: object, value: object) -> object:
    kind, metadata = _split(hint)
    options = typing.get_args(kind)
    if typing.get_origin(kind) is tuple and isinstance(value, tuple):
        return tuple(_checked(key, options[0], item) for item in value)
    if typing.get_origin(kind) is Literal and value not in options:
        raise UserError(f"{key} is {value!r}, but must be one of {', '.join(map(str, options))}.")
    if kind not in _KINDS:
        return value
    if not isinstance(value, {int: numbers.Integral, float: numbers.Real}.get(kind, kind)):
        raise UserError(f"{key} must be {_KINDS[kind]}, not {value!r}.")
    plain = kind(value)  # NumPy's scalars cannot be stored as JSON.
    if kind is float and not math.isfinite(plain):
        raise UserError(f"{key} must be a finite number, not {value}.")
    for bounds in (item for item in metadata if isinstance(item, Bounds)):
        if plain < 0 or (bounds.positive and plain == 0):
            rule = "be more than 0" if bounds.positive else "not be negative"
            raise UserError(f"{key} is {value}, but must {rule}.")
        if plain > bounds.most:
            raise UserError(f"{key} is {value}, but must be at most {bounds.most}.")
    return plain
