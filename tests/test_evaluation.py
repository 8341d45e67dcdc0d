import csv
import html.parser
import json
import logging
import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import jax
import numpy as np
import pytest
import scipy.linalg

import mmface_jax
from mmface_jax import UserError
from mmface_jax.config.data import Options
from mmface_jax.data.conditions import AGE, Schema
from mmface_jax.data.prepare import prepare
from mmface_jax.data.sketch import sketch
from mmface_jax.evaluation import (
    consistency,
    distances,
    features,
    fidelity,
    judge,
    page,
    reference,
    variety,
)
from mmface_jax.evaluation.networks import dinov2, inception, lpips, resnet
from mmface_jax.faces.recognise import SFACE
from mmface_jax.io import images
from mmface_jax.nn.pretrained import read_weights
from mmface_jax.pipeline import hooks
from mmface_jax.runs import history
from mmface_jax.runs.modelfile import ModelFile
from mmface_jax.runs.run import Run
from tests.builders import tiny_config

RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def photos(faces):
    rows = list(csv.DictReader((faces / "fairface/train.csv").read_text().splitlines()))[:256]
    return np.stack(
        [images.decode((faces / "fairface" / row["file"]).read_bytes()) for row in rows]
    )


@pytest.fixture(scope="module")
def drawn():
    return mmface_jax.load().generate(count=4)["visible"]


def by_torch(network, pictures):
    import torch

    with torch.no_grad():
        return network(torch.from_numpy(pictures).permute(0, 3, 1, 2).float()).numpy()


@pytest.mark.parametrize("like_2015", [False, True])
def test_inception_matches_pytorch(need, drawn, tmp_path, like_2015):
    """The 2015 network is checked with the default weights, saved as its file is."""
    import torch

    from tests import torch_networks

    need(inception.WEIGHTS)
    theirs = torch_networks.inception(like_2015)
    torch.save(theirs.network.state_dict(), tmp_path / "2015.pth")
    choice = features.InceptionChoice(tmp_path / "2015.pth" if like_2015 else None)
    np.testing.assert_allclose(choice.extractor()(drawn), by_torch(theirs, drawn), atol=1e-3)


def test_lpips_matches_its_package(need, drawn):
    from tests import torch_networks

    need(lpips.WEIGHTS)
    expected = by_torch(torch_networks.lpips(), drawn)
    np.testing.assert_allclose(features.lpips_distances()(drawn), expected, rtol=1e-3)


def test_dinov2_matches_transformers(need, drawn):
    from tests import torch_networks

    need(dinov2.WEIGHTS)
    expected = by_torch(torch_networks.dinov2(), drawn)
    np.testing.assert_allclose(features.dinov2_tokens()(drawn), expected, atol=1e-3)


def test_resnet_matches_pytorch(need, drawn):
    from tests import torch_networks

    network = resnet.ResNet50()
    params = {"params": read_weights(need(resnet.WEIGHTS), network)}
    ours = jax.jit(lambda p, x: network.apply(p, features.resize(x, 96)))(params, drawn)
    expected = by_torch(torch_networks.resnet(96), drawn).transpose(0, 2, 3, 1)
    np.testing.assert_allclose(ours, expected, atol=2e-3)
    mixed_precision = jax.jit(resnet.ResNet50(mixed_precision=True).apply)(
        params, features.resize(drawn, 96)
    )
    assert (
        np.corrcoef(mixed_precision.mean((1, 2)).ravel(), expected.mean((1, 2)).ravel())[0, 1]
        > 0.995
    )


def test_the_wrong_weights_are_refused(need):
    with pytest.raises(UserError, match="does not hold Inception weights"):
        features.InceptionChoice(need(resnet.WEIGHTS)).extractor()
    with pytest.raises(UserError, match="does not hold DINOv2-small weights"):
        dinov2.read_weights(need(resnet.WEIGHTS))


def test_frechet_distance_matches_scipy():
    a, b = RNG.normal(size=(200, 12)), RNG.normal(0.3, size=(150, 12)) @ RNG.normal(size=(12, 12))
    ca, cb = np.cov(a.T), np.cov(b.T)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(
        ca + cb - 2 * scipy.linalg.sqrtm(ca @ cb).real
    )
    assert distances.frechet(a, b) == pytest.approx(expected, rel=1e-8)
    assert distances.frechet(a[:5], a[:5]) == pytest.approx(0, abs=1e-9)


def test_kernel_distance_is_unbiased():
    a, b = RNG.normal(size=(2, 3000, 16))
    assert distances.kernel_distance(a, b) == pytest.approx(0, abs=0.005)
    assert distances.kernel_distance(np.ones((4, 2)), np.zeros((6, 2))) == 8 + 1 - 2


def test_precision_and_recall_tell_a_lost_mode_from_an_invented_one():
    one = RNG.normal(size=(600, 2))
    both = RNG.normal(size=(600, 2)) + 50 * (np.arange(600) % 2)[:, None]
    assert distances.precision_recall(both, one) == pytest.approx((1, 0.5), abs=0.06)
    assert distances.precision_recall(one, both) == pytest.approx((0.5, 1), abs=0.06)


def test_real_faces_are_near_the_floor_and_damage_is_worse_step_by_step(need, photos):
    need(inception.WEIGHTS)
    extract = features.InceptionChoice(size=75).extractor()
    real, others = extract(photos[:128]), photos[128:]
    noise = RNG.normal(size=others.shape)
    blurred = [np.stack([cv2.GaussianBlur(x, (0, 0), sigma) for x in others]) for sigma in (2, 5)]
    noisy = [(others + sigma * noise).clip(0, 255).astype(np.uint8) for sigma in (25, 70)]
    clean = extract(others)
    for ladder in (blurred, noisy):
        steps = [clean, *map(extract, ladder)]
        for measure in (distances.frechet, distances.kernel_distance):
            floor, light, heavy = (measure(real, step) for step in steps)
            assert floor < light < heavy
        assert abs(floor) < light / 10


def test_real_features_are_cached_by_content(need, drawn):
    need(inception.WEIGHTS)
    calls, choice = [], features.InceptionChoice(size=80)

    def extract(pictures):
        calls.append(1)
        return pictures.mean((1, 2))

    for pictures in (drawn, drawn.copy(), drawn[::-1]):
        np.testing.assert_array_equal(
            reference.cached_features(pictures, choice, extract), pictures.mean((1, 2))
        )
    assert len(calls) == 2


def test_true_pairs_are_found_and_shuffled_pairs_give_chance(photos):
    sketches = np.stack([sketch(photo) for photo in photos])
    assert consistency.rank_one(photos, sketches) > 0.95
    assert consistency.rank_one(photos, 255 - photos[..., :1]) > 0.95  # Polarity is ignored.
    assert consistency.rank_one(photos, RNG.permutation(sketches)) < 0.03
    assert consistency.rank_one(photos[:1].repeat(9, 0), sketches[:1].repeat(9, 0)) == 0


def test_true_labels_score_one_and_shuffled_labels_give_chance():
    schema = Schema(("Rare",), (AGE,))
    labels = np.stack([RNG.random(6000) < 0.1, RNG.integers(6, size=6000)], 1).astype(np.int8)
    logits = 9 * schema.encode(labels)
    assert set(fidelity.accuracies(schema, logits, labels, labels).values()) == {1}
    shuffled = fidelity.accuracies(schema, logits, RNG.permutation(labels), labels)
    assert list(shuffled.values()) == pytest.approx([1 / 2, 1 / 6, 16 / 36], abs=0.03)
    assert fidelity.score_error(logits[:, :1], logits[:, :1])["mean"] == 0
    assert fidelity.score_error(logits[:, :1], -logits[:, :1])["mean"] == pytest.approx(1, abs=0.01)


def test_a_copied_training_face_is_found_even_mirrored(toy, tmp_path):
    data = prepare(Options(str(toy), align="no"), 16, tmp_path / "data")
    probes = np.concatenate([data.train[0].images(16, [5])[:, :, ::-1], data.test[0].images(16)])
    nearest, gaps = variety.nearest_training_faces(probes, data.train[0])
    assert (nearest[0], gaps[0] < 1e-3, gaps[1:].min() > 0.05) == (5, True, True)


class Tags(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.found = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


def test_users_text_stays_text():
    evil = '"><script>alert(1)</script>'
    parts = [
        page.heading(evil),
        page.paragraph(evil),
        page.table([[evil], [evil]]),
        page.png(b"", evil),
    ]
    assert "script" not in dict(Tags(page.document(evil, parts)).found)


def test_evaluate_end_to_end(need, finished, toy, tmp_path, mmface, monkeypatch):
    for weights in (inception.WEIGHTS, lpips.WEIGHTS, resnet.WEIGHTS, SFACE):
        need(weights)
    monkeypatch.setattr(judge, "_SIZES", {"finetuned": 32, "frozen": 32})
    monkeypatch.setattr(judge, "_STEPS", (30, 30))
    source = "--data", toy, "--align=no", "--test-fraction=0.3"
    status, output, _ = mmface(
        "evaluate", "--model", finished, *source, "--judge=frozen", "--out", tmp_path
    )
    assert (status, "timm/inception_v3.tv_in1k" in output) == (0, True)
    figures = json.loads((tmp_path / "metrics.json").read_text())
    assert figures["fid"]["sketch"]["samples"] == 28
    assert figures["attributes"]["visible"]["real"]["Smiling"] > 0.9
    assert figures["consistency"]["sketch"]["real_gallery"] == 28
    assert len(figures["memorisation"]["visible"]["distances"]) == 28

    def pictures():
        found = Tags((tmp_path / "report.html").read_text()).found
        assert not any("href" in attributes for _, attributes in found)
        sources = [attributes["src"] for _, attributes in found if "src" in attributes]
        assert all(source.startswith("data:") for source in sources)
        return len(sources)

    without_real = pictures()
    again = (
        "evaluate",
        "--model",
        finished,
        "--metrics=memorisation",
        "--out",
        tmp_path,
        "--show-real",
    )
    assert mmface(*again)[0] == 2
    assert mmface(*again, "--force")[0] == 0
    assert pictures() == without_real + 4  # Two modalities, by pixels and by identity.


def test_fine_tuning_moves_the_backbone_and_learns(need, toy, tmp_path, monkeypatch):
    start = read_weights(need(resnet.WEIGHTS), resnet.ResNet50())
    monkeypatch.setattr(judge, "_SIZES", {"finetuned": 32, "frozen": 32})
    monkeypatch.setattr(judge, "_STEPS", (12, 12))
    data = prepare(
        Options(str(toy), attributes="Smiling", age=False, align="no", test_fraction=0.3),
        16,
        tmp_path / "d",
    )
    with ThreadPoolExecutor(2) as pool:  # The second evaluation waits for the first one's judge.
        trained, _ = pool.map(lambda _: judge.trained_judge(data, 16, "finetuned"), range(2))
    test = data.test[0]
    assert np.mean((trained(test.images(16)) > 0) == test.labels) > 0.9
    tuned = trained._weights["judge"]["params"]
    moved = [
        not np.array_equal(tuned[name]["kernel"], start[name]["kernel"])
        for name in ("conv1", "layer4.0.conv1")
    ]
    assert moved == [False, True]


def test_missing_weights_say_which_file_and_where(toy, tmp_path, mmface, monkeypatch):
    monkeypatch.setenv("MMFACE_MODELS", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    status, _, message = mmface("evaluate", "--data", toy, "--metrics=lpips", "--out", tmp_path)
    assert (status, "vgg16.tv_in1k.safetensors" in message, "MMFACE_MODELS" in message) == (
        2,
        True,
        True,
    )


def test_scoring_keeps_each_stages_best_checkpoint(need, toy, tmp_path, monkeypatch):
    need(inception.WEIGHTS)
    scores = iter(np.repeat([1.0, 5, 5, 5, 2, 9, 9, 9], 2))
    monkeypatch.setattr(hooks.distances, "frechet", lambda *_: next(scores))
    mmface_jax.train(
        tiny_config(toy, **{"score.metric": "auto", "score.every": 2, "score.samples": 9}), tmp_path
    )
    assert Run(tmp_path).checkpoints.steps() == [2, 8, 10, 12, 14, 16]
    assert mmface_jax.load(tmp_path).file.step == 10
    assert history.read(tmp_path / "metrics.jsonl")[-1]["score_name"].startswith("fid_75px of 9")


def test_a_collapse_is_warned_about(finished, tmp_path, caplog):
    from mmface_jax.data.store import Dataset

    run = Run(shutil.copytree(finished, tmp_path / "run"))
    arrays = run.checkpoints.restore(16)
    arrays["ema.params.mlp.kernel"] = (
        arrays["ema.params.mlp.kernel"] * (np.arange(16) >= 8)[:, None]
    )
    with caplog.at_level(logging.WARNING):
        model = mmface_jax.Model(ModelFile.of_state(run.values, run.domain, run.pool, arrays))
        hook = hooks.sample_grids(run, Dataset(finished / "data"), lambda _: model, 1)
        assert hook.call(arrays) == {"variety": 0}
    assert "collapsed" in caplog.text
