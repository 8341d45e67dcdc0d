import itertools
import platform
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent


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


def test_the_library_leaves_the_allocator_alone_and_info_needs_no_jax():
    code = (
        "import sys, mmface_jax; from mmface_jax.runs import info; info.describe(None);"
        "assert 'jax' not in sys.modules; seen = [];"
        "sys.addaudithook(lambda event, a: event == 'ctypes.dlsym' and seen.append(a[1]));"
        "mmface_jax.load().generate(count=1); assert 'mallopt' not in seen;"
        "mmface_jax.keep_freed_memory(); print('mallopt' in seen)"
    )
    is_glibc = platform.libc_ver()[0] == "glibc"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(is_glibc)
