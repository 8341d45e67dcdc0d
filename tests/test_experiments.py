"""The machinery that rebuilds the papers' results."""

import csv

import numpy as np
import pytest

import mmface_jax
from experiments import typeset
from experiments.bundled import probes
from experiments.bundled.measures import measure
from experiments.papers import att2mface_results
from experiments.papers.study import Study
from mmface_jax import UserError
from mmface_jax.data.store import resize
from mmface_jax.faces.detect import YUNET, Detector
from tests.builders import TINY


def test_a_table_keeps_its_text_in_every_format(tmp_path):
    rows = [{"Method": "=A|B*", "FID, near_ir": typeset.spread([0.1, 0.3], 1, percent=True)}]
    typeset.write(rows, tmp_path / "table")
    markdown, latex, plain = (
        (tmp_path / f"table.{s}").read_text("utf-8") for s in ("md", "tex", "csv")
    )
    assert markdown.splitlines()[2] == r"| =A\|B\* | 20.0 ± 14.1% |"
    assert r"Method & FID, near\_ir \\" in latex
    assert r"20.0 $\pm$ 14.1\% \\" in latex
    assert list(csv.reader(plain.splitlines()))[1] == ["'=A|B*", "20.0 ± 14.1%"]
    assert typeset.spread([2.0], 2) == "2.00"


def test_a_study_resumes_repeats_nothing_and_keeps_to_one_budget(finished, tmp_path, monkeypatch):
    tiny = {key: TINY[key] for key in ("width", "latent_size", "batch_size")}

    def study(steps=4, **changes):
        source = {"path": str(finished / "data")}
        return Study(source, tmp_path, 8, None, steps, [3], 8, {"att2mface": tiny | changes})

    def interrupted(config, folder, start_from, train=mmface_jax.train):
        assert train(config, folder, overrides={"max_minutes": "1e-9"}).step == 1
        raise KeyboardInterrupt

    study(steps=9)  # A mistake, before anything is trained.
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(mmface_jax, "train", interrupted)
        study().model("att2mface")
    assert att2mface_results.figure12(study()).shape == (2 * 64 + 2, 4 * 66, 3)
    assert study().spent("att2mface")[0] == 4
    figures = study().measured("att2mface", "consistency")
    with pytest.raises(UserError, match="steps was 4 and is now 5"):
        study(steps=5)
    with pytest.raises(UserError, match="learning_rate was"):
        study(learning_rate=0.5).model("att2mface")
    monkeypatch.setattr(mmface_jax, "train", pytest.fail)
    monkeypatch.setattr(mmface_jax, "evaluate", pytest.fail)
    assert study().measured("att2mface", "consistency") == figures


def test_a_mirror_reverses_the_measured_turn_and_dimming_darkens_the_tone(need):
    need(YUNET)
    face, detector = resize(mmface_jax.load().generate(count=1)["visible"][0], 224), Detector()
    plain, mirrored, dim = (measure(x, detector) for x in (face, face[:, ::-1].copy(), face // 2))
    assert plain.confidence > 0.8
    assert mirrored.head_turn == pytest.approx(-plain.head_turn, abs=0.1)
    assert dim.skin_tone > plain.skin_tone
    assert measure(np.zeros_like(face), detector).confidence == 0


def test_a_probe_learns_from_features_of_any_scale():
    features = np.random.default_rng(0).normal(size=(600, 3))
    labels, features = features.argmax(1), features * [1, 100, 0.01] + 50
    chances = probes.chances(probes.fit(features[:500], labels[:500]), features[500:])
    assert (chances.argmax(1) == labels[500:]).mean() > 0.9
