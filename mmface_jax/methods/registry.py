"""The generative methods by name, including those that users register."""

import dataclasses
import re
from collections.abc import Mapping

from mmface_jax.config import files, parse
from mmface_jax.config.schema import GanConfig
from mmface_jax.data.domain import Domain
from mmface_jax.errors import UserError
from mmface_jax.methods.age_cgan import AgeCGan
from mmface_jax.methods.att2mface import Att2MFace
from mmface_jax.methods.cogan import CoGan
from mmface_jax.methods.gan import Gan
from mmface_jax.methods.regcgan import RegCGan
from mmface_jax.methods.stargan import StarGan
from mmface_jax.methods.styled import Styled

METHODS: dict[str, type[Gan]] = {
    "att2mface": Att2MFace,
    "styled": Styled,
    "age_cgan": AgeCGan,
    "cogan": CoGan,
    "regcgan": RegCGan,
    "stargan": StarGan,
}
_BUILT_IN = frozenset(METHODS)
_sources: dict[str, str] = {}


def register_method(name: str, method: type[Gan]) -> None:
    """Makes a subclass of `Gan` available as `config.method = name`.

    If a config file calls this, commands find that file again when they open the run.
    """
    if name in _BUILT_IN or not re.fullmatch(r"[\w-]+", name):
        raise UserError(f"'{name}' cannot name a method. Use a new name of letters and digits.")
    if not (isinstance(method, type) and issubclass(method, Gan)):
        raise UserError(f"The {name} method must be a subclass of mmface_jax.Gan.")
    if "__dataclass_fields__" not in vars(config_type := method.config_type()):
        raise UserError(
            f"Decorate {config_type.__name__} with @dataclasses.dataclass(frozen=True)."
        )
    METHODS[name], _sources[name] = method, files.remember_running()


def find_method(values: Mapping[str, object]) -> type[Gan]:
    """The method that a config names. A user's method is registered again if need be."""
    name, source = str(values.get("method", GanConfig.method)), values.get("method_source")
    if name not in METHODS and source and (path := files.remembered(str(source))):
        files.load_config(path)
    if name not in METHODS:
        raise UserError(
            f"There is no '{name}' method. The known ones are {', '.join(METHODS)}. If it is your "
            "own, give --config the file that registers it, or call mmface_jax.register_method."
        )
    return METHODS[name]


def parse_config(values: Mapping[str, object]) -> GanConfig:
    """The config dataclass of the method that dotted or nested values name."""
    config = parse.build(find_method(values).config_type(), parse.flat(values))
    if config.method in _BUILT_IN:
        return dataclasses.replace(config, method_source="")
    return dataclasses.replace(
        config, method_source=_sources[config.method] or config.method_source
    )


def build_method(config: GanConfig, domain: Domain, resolution: int, dtype: str = "float32") -> Gan:
    return METHODS[config.method](config, domain, resolution, dtype)
