"""`evaluate --images`, which scores any tool's output on the same terms as a model."""

import csv
import itertools
import json
import shutil

import numpy as np
import pytest

import mmface_jax
from mmface_jax.data.conditions import UNKNOWN
from mmface_jax.data.domain import Domain, Modality
from mmface_jax.evaluation import judge
from mmface_jax.evaluation.folder import ImageFolder
from mmface_jax.evaluation.networks import dinov2, lpips, resnet
from mmface_jax.faces.align import TEMPLATE
from mmface_jax.faces.detect import YUNET, Detector
from mmface_jax.faces.recognise import SFACE
from mmface_jax.inference.outputs import write_faces
from mmface_jax.io import images
from tests.builders import save, score_by_pixels, shade, small_domain


@pytest.fixture(scope="module")
def real(faces, tmp_path_factory):
    """Sixty FairFace training faces, with their table."""
    folder = tmp_path_factory.mktemp("real")
    lines = (faces / "fairface/train.csv").read_text().splitlines()[:61]
    (folder / "images").mkdir()
    for row in csv.DictReader(lines):
        shutil.copy(faces / "fairface" / row["file"], folder / row["file"])
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


@pytest.fixture
def quick(monkeypatch):
    score_by_pixels(monkeypatch.setattr)


def read(folder, like=None, labels="", align="no", size=8):
    return ImageFolder(folder, labels, align).read(like or small_domain(), size, 100, seed=0)


def test_our_own_files_get_the_models_figures(need, finished, toy, tmp_path, quick, monkeypatch):
    for weights in (lpips.WEIGHTS, resnet.WEIGHTS, SFACE):
        need(weights)
    monkeypatch.setattr(judge, "_SIZES", {"finetuned": 32, "frozen": 32})
    monkeypatch.setattr(judge, "_STEPS", (30, 30))
    write_faces(mmface_jax.load(finished), tmp_path, 24)
    metrics = "fid,lpips,attributes,memorisation"
    terms = {"metrics": metrics, "judge": "frozen", "align": "no", "test_fraction": 0.3}
    ours = mmface_jax.evaluate(finished, toy, samples=24, **terms)
    files = mmface_jax.evaluate(data=toy, images=tmp_path, **terms)
    assert files["attributes"]["visible"].items() < ours["attributes"]["visible"].items()
    for name in ("visible", "sketch"):
        assert files["fid"][name] == pytest.approx(ours["fid"][name])
        # The files come in another order, so LPIPS sees other pairs of the same faces.
        assert files["lpips"][name] == pytest.approx(ours["lpips"][name], rel=0.25)
        first, second = (of["memorisation"][name] for of in (files, ours))
        for a, b in ((first, second), (first["identity"], second["identity"])):
            assert sorted(a["distances"]) == pytest.approx(sorted(b["distances"]), abs=2e-4)


def test_the_bundled_models_files_agree_with_it_on_real_faces(need, real, tmp_path):
    need(dinov2.WEIGHTS), need(YUNET)
    write_faces(mmface_jax.load(), tmp_path, 32)
    files = mmface_jax.evaluate(data=real, images=tmp_path, metrics="dinov2")
    ours = mmface_jax.evaluate(data=real, samples=32, metrics="dinov2")
    assert (files["images"]["resolution"], files["images"]["aligned"]) == (64, [])
    for name, key in itertools.product(("visible", "sketch"), ("fd", "kd", "samples")):
        assert files["dinov2"][name][key] == pytest.approx(ours["dinov2"][name][key], rel=0.02)


def test_a_training_person_is_found_in_another_photo(need, faces, tmp_path):
    need(SFACE), need(YUNET)
    rows = list(csv.DictReader((faces / "london/labels.csv").read_text().splitlines()))
    people = {}
    for row in rows:
        people.setdefault(row["identity"], []).append(faces / "london" / row["file"])
    for index, (first, second) in enumerate([*people.values()][:14]):
        copies = {"data/train": first, "leak": second} if index < 8 else {"data/test": first}
        for folder, photo in copies.items():
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(photo, tmp_path / folder / f"{index}{photo.suffix}")
    figures = mmface_jax.evaluate(
        data=tmp_path / "data", images=tmp_path / "leak", resolution=64, metrics="memorisation"
    )
    found = figures["memorisation"]["visible"]["identity"]
    assert (found["too_close"], found["median"] < found["test_median"] / 2) == (1, True)


def test_other_framing_is_aligned_and_an_image_with_no_face_still_counts(need, real, tmp_path):
    need(YUNET)
    for index, path in enumerate(sorted((real / "images").iterdir())[:5]):
        face = images.decode(path.read_bytes())
        save(tmp_path / f"{index}.png", np.pad(face, ((20, 100), (90, 30), (0, 0)), "edge"))
    save(tmp_path / "blank.png", shade(7, (64, 64)))
    like = Domain(small_domain().schema, (Modality("visible", 3),), TEMPLATE.tolist())
    found = read(tmp_path, like, align="auto", size=64)
    seen = [Detector().largest(picture) for picture in found.pictures["visible"]]
    assert (found.aligned, len(seen), seen.count(None)) == (["visible"], 6, 1)
    assert max(abs(face.landmarks / 64 - TEMPLATE).mean() for face in seen if face) < 0.06


@pytest.mark.parametrize(
    "pattern", ["{modality}/{i}.png", "{i}_{modality}.png", "p{i}/0000_{modality}.png"]
)
def test_modalities_are_told_by_folder_or_by_name(tmp_path, pattern):
    for i in range(3):
        save(tmp_path / pattern.format(i=i, modality="visible"), shade(i))
        save(tmp_path / pattern.format(i=i, modality="sketch"), shade(50 + i)[..., 0])
        save(tmp_path / pattern.format(i=i, modality="thermal"), shade(99))
    save(tmp_path / "grid.png", shade(200))
    found = read(tmp_path)
    levels = {name: sorted(x[:, 0, 0, 0]) for name, x in found.pictures.items()}
    assert levels == {"visible": [0, 1, 2], "sketch": [50, 51, 52]}


def test_each_label_stays_with_its_image_and_other_columns_are_ignored(tmp_path):
    lines = ["image;seed;gender;age"]
    for i in range(6):
        save(tmp_path / "out" / f"{i}.png", shade(i, (20, 30)))
        lines.append(f"{i}.png;{i}.5;{'FM'[i % 2]};{'' if i == 5 else 25 + 10 * i}")
    (tmp_path / "prompts.csv").write_text("\n".join(lines))
    found = read(tmp_path / "out", labels=str(tmp_path / "prompts.csv"))
    order = found.pictures["visible"][:, 0, 0, 0].argsort()
    assert found.schema.fields == ("Male", "age")
    assert found.labels[order].T.tolist() == [[0, 1, 0, 1, 0, 1], [1, 2, 3, 4, 5, UNKNOWN]]


def test_a_bad_file_is_named_and_the_rest_are_scored(toy, tmp_path, mmface, quick):
    folder = shutil.copytree(toy / "images", tmp_path / "<b>out")
    (folder / "003.png").write_text("not an image")
    (folder / "losses.csv").write_text("step,loss\n1,0.5\n")
    command = "evaluate", "--images", folder, "--data", toy, "--align=no", "--out", tmp_path / "r"
    status, _, message = mmface(*command, "--metrics=fid")
    assert (status, "--image-labels none" in message) == (2, True)
    assert not (tmp_path / "r").exists()
    status, _, message = mmface(*command, "--metrics=fid", "--image-labels=none", "--samples=40")
    assert (status, "003.png is not scored" in message) == (1, True)
    figures = json.loads((tmp_path / "r/metrics.json").read_text())
    assert (list(figures["fid"]), figures["fid"]["visible"]["samples"]) == (["visible"], 39)
    assert "<b>" not in (tmp_path / "r/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("folder", "flags", "cure"),
    [
        ("missing", [], "does not exist"),
        ("empty", [], "no images"),
        ("few", [], "4 or more"),
        ("thermal", [], "the data's modalities are: visible, sketch"),
        ("sketch", [], "are in colour"),
        ("fine", ["--model=bundled"], "not both"),
        ("fine", ["--metrics=matching"], "needs --model"),
        ("fine", ["--resolution=100"], "must be one of"),
        ("fine", ["--image-labels=missing.csv"], "does not exist"),
    ],
)
def test_a_mistake_names_its_cure(toy, tmp_path, mmface, quick, folder, flags, cure):
    for name, count in {"empty": 0, "few": 3, "thermal": 4, "sketch": 4, "fine": 4}.items():
        (tmp_path / name).mkdir()
        for i in range(count):
            save(tmp_path / name / f"{i}.png", shade(i))
    status, _, message = mmface(
        "evaluate", "--images", tmp_path / folder, "--data", toy, "--align=no", "--metrics=fid",
        "--out", tmp_path / "report", *flags,
    )  # fmt: skip
    assert (status, cure in message, (tmp_path / "report").exists()) == (2, True, False)


def test_the_metrics_that_needed_no_download_still_need_none(toy, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MMFACE_MODELS", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    figures = mmface_jax.evaluate(data=toy, images=toy, metrics="memorisation", align="no")
    found = figures["memorisation"]["visible"]
    assert (found["median"] < 1e-3, "identity" in found) == (True, False)
    assert "compares only pixels" in caplog.text
