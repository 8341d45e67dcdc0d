import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
ORDER = [
    "main",
    "cli",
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


def test_requirements_pin_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pinned = re.findall(r"^(\S+)==", (ROOT / "requirements.txt").read_text(), re.MULTILINE)
    assert {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]} <= set(pinned)
