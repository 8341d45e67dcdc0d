"""What each format version wrote still opens. The fixtures are never written again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import mmface_jax
from mmface_jax.data.store import Dataset
from mmface_jax.io import files


@pytest.fixture(params=range(1, files.FORMAT + 1))
def stored(request, tmp_path):
    return shutil.copytree(
        Path(__file__).parent / f"fixtures/format{request.param}", tmp_path / "old"
    )


@pytest.mark.parametrize("name", ["run", "model"])
def test_a_run_and_its_export_make_the_faces_that_they_made(stored, name):
    faces = mmface_jax.load(stored / name).generate(count=2)["visible"]
    assert np.abs(faces - np.load(stored / "faces.npy").astype(int)).max() <= 1


def test_a_run_carries_on_with_its_prepared_data(stored, monkeypatch):
    monkeypatch.chdir(stored)
    assert [part.images(8).shape for part in Dataset(stored / "data").train] == [
        (12, 8, 8, 3),
        (12, 8, 8, 1),
    ]
    assert mmface_jax.train(workdir="run", extend=1, overrides={"encoder_pairs": "4"}).step == 3
    assert mmface_jax.load("run").file.encoder
