import itertools
import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
ORDER = [
    "main",
    "cli",
    "studio",
    "pipeline",
    "evaluation",
    "synthesis",
    "training",
    "methods",
    "data",
    "faces",
]


def level(name):
    return ORDER.index(name) if name in ORDER else len(ORDER)


def test_a_package_imports_only_from_those_below_it():
    upward = []
    for path in (ROOT / "mmface_jax").rglob("*.py"):
        owner = path.relative_to(ROOT / "mmface_jax").parts[0].removesuffix(".py")
        imported = re.findall(r"from mmface_jax(?:\.| import )(\w+)", path.read_text("utf-8"))
        upward += [
            (path.name, name)
            for name in imported
            if owner != "__init__" and level(name) < level(owner)
        ]
    assert upward == []


def test_the_studio_uses_only_the_public_api():
    import mmface_jax

    text = "".join(path.read_text("utf-8") for path in (ROOT / "mmface_jax/studio").glob("*.py"))
    used = {*re.findall(r"mmface_jax\.(\w+)", text)} - {"studio"}
    for names in re.findall(r"from mmface_jax import (.+)", text):
        used.update(names.split(", "))
    assert used
    assert used <= {*mmface_jax.__all__}


def test_requirements_pin_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pinned = dict(
        re.findall(r"^(\S+)==(\S+)", (ROOT / "requirements.txt").read_text(), re.MULTILINE)
    )
    wanted = [
        *project["dependencies"],
        *itertools.chain(*project["optional-dependencies"].values()),
    ]
    for requirement in map(Requirement, wanted):
        assert requirement.name == "mmface_jax" or pinned[requirement.name] in requirement.specifier
