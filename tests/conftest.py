import logging
import os
from pathlib import Path

import pytest

from mmface_jax.io.weights import MissingWeights
from tests import builders

os.environ.update(JAX_PLATFORMS="cpu", HF_HUB_DISABLE_TELEMETRY="1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One cache for all workers and subprocesses, so that each program is compiled once."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if os.environ.get("PYTEST_XDIST_WORKER") else root
    os.environ["MMFACE_CACHE"] = str(root / "cache")


@pytest.fixture(scope="session")
def faces():
    if not os.environ.get("MMFACE_TEST_FACES"):
        pytest.skip("MMFACE_TEST_FACES does not name a folder with fairface/ and london/")
    return Path(os.environ["MMFACE_TEST_FACES"])


@pytest.fixture(scope="session")
def need():
    def need(weights):
        try:
            return weights.path()
        except MissingWeights as error:
            pytest.skip(str(error))

    return need


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return builders.toy_folder(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def finished(toy, tmp_path_factory):
    """A run of `builders.tiny_config` that was never interrupted. Copy it to change it."""
    import mmface_jax

    workdir = tmp_path_factory.mktemp("runs") / "whole"
    mmface_jax.train(builders.tiny_config(toy), workdir)
    return workdir


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    """A run that has learned `builders.mixed_folder`'s categorical and continuous conditions."""
    import mmface_jax

    root = tmp_path_factory.mktemp("mixed")
    sizes = {"resolution": 8, "width": 0.1, "batch_size": 16, "steps": 900, "encoder_pairs": 8000}
    quiet = {"checkpoint_every": 900, "sample_every": 900, "log_every": 900, "steady_weight": 0.0}
    config = builders.tiny_styled(builders.mixed_folder(root / "faces"), **sizes, **quiet)
    mmface_jax.train(config, root / "run")
    return root / "run"


@pytest.fixture
def mmface(capsys):
    """Runs the command, and returns its status, its output and its messages."""
    from mmface_jax.main import main

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    yield run
    log = logging.getLogger("mmface_jax")
    log.handlers, log.propagate = [], True
