"""The config values that a user asks for, through a config file and through flags."""

import dataclasses
import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from ml_collections import ConfigDict

from mmface_jax.config import parse
from mmface_jax.config.files import CONFIGS, load_config
from mmface_jax.config.schema import GanConfig
from mmface_jax.errors import UserError
from mmface_jax.methods.registry import METHODS, find_method


@dataclasses.dataclass(frozen=True)
class Request:
    """A config file's values, which may be absent, and the text of the flags that override them.

    Attributes:
        edited: The file's keys whose values are not those of the shipped config it started from.
    """

    values: parse.Values
    edited: frozenset[str]
    flags: Mapping[str, str]

    @classmethod
    def read(cls, config: ConfigDict | str | Path | None, flags: Mapping[str, str]) -> Self:
        if config is None:
            return cls({}, frozenset(), flags)
        values = parse.flat(
            (config if isinstance(config, ConfigDict) else load_config(config)).to_dict()
        )
        preset = parse.flat(load_config(str(values.pop("preset", "base"))).to_dict())
        edited = {key for key in values if key not in preset or values[key] != preset[key]}
        return cls(values, frozenset(edited), flags)

    @property
    def chosen(self) -> frozenset[str]:
        """The keys that the user set."""
        return self.edited.union(self.flags)

    def apply_flags(self, values: parse.Values) -> parse.Values:
        """Adds the flags' values, and refuses any chosen key that the method does not read."""
        method = self.flags.get("method", values.get("method", GanConfig.method))
        keys = parse.keys_of(find_method({**values, "method": method}).config_type())
        for key in sorted(self.chosen - keys.keys()):
            readers = [n for n, m in METHODS.items() if key in parse.keys_of(m.config_type())]
            if readers:
                raise UserError(
                    f"The {method} method does not use {key}, which is for {', '.join(readers)}. "
                    "Leave it out."
                )
            close = difflib.get_close_matches(key, keys, 3, 0.5)
            hint = f"Did you mean {' or '.join(close)}?" if close else f"See {CONFIGS / 'base.py'}."
            raise UserError(f"The config has no key '{key}'. {hint}")
        return values | {k: parse.from_text(k, keys[k], text) for k, text in self.flags.items()}
