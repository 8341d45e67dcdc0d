import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import mmface_jax
from mmface_jax.config import parse
from mmface_jax.config.files import CONFIGS, PRESETS
from mmface_jax.methods.registry import METHODS
from tests.builders import TINY, parsed


@pytest.mark.parametrize(
    "command",
    [
        "",
        "train",
        "prepare",
        "generate",
        "interpolate",
        "evaluate",
        "export",
        "compare",
        "encode",
        "info",
        "age",
        "edit",
        "studio",
    ],
)
def test_help_has_an_example_and_loads_nothing_heavy(command):
    arguments = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "mmface_jax.main",
        *command.split(),
        "--help",
    ]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "example" in result.stdout
    assert "numpy" not in result.stderr


def test_generate_writes_what_the_python_call_returns(mmface, tmp_path):
    wishes = "--attributes", "male,Smiling,no Eyeglasses", "--age=45", "--count", 3, "--seed", 5
    status, output, _ = mmface("generate", *wishes, "--out", tmp_path, "--json")
    assert status == 0
    faces = mmface_jax.load().generate(
        {"Male": True, "Smiling": True, "Eyeglasses": False}, 45, 3, 5
    )
    assert (faces["sketch"].dtype, faces["sketch"].shape[::3]) == (np.uint8, (3, 1))
    picture = Image.open(tmp_path / "0002_visible.png")
    np.testing.assert_array_equal(picture, faces["visible"][2])
    assert "synthetic" in picture.info["Description"]
    assert len(list(tmp_path.glob("*.png"))) == 3 * 2 + 1
    rows = list(csv.DictReader((tmp_path / "faces.csv").read_text().splitlines()))
    assert [(r["seed"], r["Male"], r["Eyeglasses"], r["age"]) for r in rows] == [
        (seed, "1", "0", "40-49") for seed in "567"
    ]
    assert [face["seed"] for face in json.loads(output)["faces"]] == [5, 6, 7]


def test_a_seed_is_the_same_face_in_any_batch():
    model = mmface_jax.load()
    many = model.generate(count=41)["visible"].astype(int)
    assert np.abs(many[40] - model.generate(count=1, seed=40)["visible"]).max() <= 1
    assert np.abs(many[1:] - many[:-1]).mean((1, 2, 3)).min() > 5


def test_nothing_is_overwritten_without_force(mmface, tmp_path):
    (tmp_path / "grid.png").write_text("mine")
    status, _, message = mmface("generate", "--out", tmp_path)
    assert (status, "--force" in message) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert mmface("generate", "--out", tmp_path, "--force")[0] == 0


def test_force_removes_no_face_and_flags_are_read_as_meant(mmface, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert mmface("generate", "--out=~/out")[0] == 0
    wishes = "--attributes=Male", "--attributes=Beard"
    faces = json.loads(
        mmface("generate", *wishes, "--count=2", "--out=~/out", "--force", "--json")[1]
    )
    assert [(face["Male"], face["Beard"]) for face in faces["faces"]] == [(1, 1)] * 2
    assert len(list(tmp_path.glob("out/0*.png"))) == 16
    rows = list(csv.DictReader((tmp_path / "out/faces.csv").read_text().splitlines()))
    assert [row["seed"] for row in rows] == list("01234567")
    assert [row["Beard"] for row in rows[:2]] == ["1", "1"]


def test_a_mistake_in_a_config_file_names_its_line(tmp_path):
    lines = (
        "import mmface_jax",
        "def get_config():",
        "    mmface_jax.load_config('demo').steps = 0.5",
    )
    (tmp_path / "mine.py").write_text("\n".join(lines))
    with pytest.raises(mmface_jax.UserError, match=r"line 3.*steps"):
        mmface_jax.load_config(tmp_path / "mine.py")


def test_interpolation_runs_between_the_generated_faces(mmface, tmp_path):
    model = mmface_jax.load()
    wishes = "Male,no Smiling,no Mouth_Open,no Beard,no Eyeglasses"

    def face(seed, attributes=wishes):
        return model.generate(attributes, 30, 1, seed)["visible"][0].astype(int)

    between = model.interpolate(seeds=[3, 7], attributes=wishes, age=30, frames=5)["visible"]
    assert np.abs(between[[0, -1]] - [face(3), face(7)]).max() <= 1
    smile = model.interpolate("smiling", [3], wishes, 30, frames=5)["visible"]
    assert np.abs(smile[[0, -1]] - [face(3), face(3, wishes.replace("no Smi", "Smi"))]).max() <= 1
    assert (
        mmface("interpolate", "--attribute=age", "--frames=6", "--out", tmp_path / "a.gif")[0] == 0
    )
    assert Image.open(tmp_path / "a.gif").n_frames == 10


def test_an_export_is_the_run_without_its_data(mmface, finished, toy, tmp_path):
    assert mmface("export", f"{finished}@12", "--out", tmp_path)[0] == 0
    exported, original = mmface_jax.load(tmp_path), mmface_jax.load(f"{finished}@12")
    np.testing.assert_array_equal(exported.generate()["sketch"], original.generate()["sketch"])
    assert exported.file.alpha == pytest.approx(4 / 6)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "model.safetensors"]
    assert str(toy) not in (tmp_path / "model.json").read_text()
    assert mmface("export", finished, "--out", tmp_path)[0] == 2


def test_a_run_means_its_best_checkpoint_at_the_largest_size(finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    assert mmface_jax.load(run).file.step == 16
    scores = [(8, 4, 1.0, "fid"), (12, 8, 2.0, "proxy"), (14, 8, 5.0, "fid"), (16, 8, 6.0, "fid")]
    keys = "step", "resolution", "score", "score_name"
    (run / "metrics.jsonl").write_text(
        "".join(json.dumps(dict(zip(keys, s, strict=True))) + "\n" for s in scores)
    )
    assert mmface_jax.load(run).file.step == 14


def test_info(mmface, finished):
    facts = json.loads(mmface("info", finished, "--json")[1])
    assert facts["attributes"] == ["Smiling", "Male"]
    assert (facts["modalities"], facts["resolution"]) == (["visible", "sketch"], 8)
    assert "Eyeglasses" in mmface("info")[1]


def test_a_config_alone_trains_into_the_default_workdir(mmface, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = [f"--config.{key}={value}" for key, value in TINY.items()]
    assert mmface("--config=configs/custom.py", "--config.data.path", toy, *flags)[0] == 0
    assert mmface_jax.load("runs/custom").file.step == 16


def test_the_demo_needs_no_data_and_no_download(mmface, tmp_path, monkeypatch):
    monkeypatch.setattr("mmface_jax.pipeline.demo_data._COUNT", 64)
    monkeypatch.setattr("mmface_jax.io.weights.Weights.path", lambda _: pytest.fail("A download."))
    flags = [f"--config.{key}={value}" for key, value in {**TINY, "resolution": 4}.items()]
    status, _, message = mmface("train", "--config=demo", f"--workdir={tmp_path}", *flags)
    assert (status, str(tmp_path / "samples") in message) == (0, True)


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.py")), ids=lambda path: path.stem)
def test_every_config_is_valid(path):
    config = mmface_jax.load_config(path.stem)
    assert parsed(config).name == config.preset == path.stem
    assert path.stem in PRESETS


def test_the_base_config_lists_every_key_of_every_method():
    declared = {key for m in [*METHODS.values()][:6] for key in parse.keys_of(m.config_type())}
    listed = {*parse.flat(mmface_jax.load_config("base").to_dict())}
    assert (listed - declared, declared - listed) == ({"preset"}, {"method_source"})


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("generate --attributes Hat", "Male, Smiling, Mouth_Open, Eyeglasses, Beard"),
        ("generate --age ancient", "not an age"),
        ("generate --count 0", "count must be"),
        ("generate --count 99999999", "count must be"),
        ("generate --seed=-1", "seed"),
        ("generate --model nowhere", "neither a run nor"),
        ("interpolate", "Give an attribute"),
        ("interpolate --seeds 1,2 --out a.mp4", ".gif"),
        ("train", "--config"),
        ("train --workdir=nowhere", "no run in nowhere"),
        ("train --config=nothing", "custom"),
        ("train --config=custom", "--config.data.path"),
        ("train --config=custom --config.data.path=absent", "no data at"),
        ("--config=configs/celeba_hq.py", "Download CelebAMask-HQ"),
        ("train --config=demo --config.stepz=3", "Did you mean steps"),
        ("train --config=demo --config.steps=many", "whole number"),
        ("train --config=demo --config.steps=1", "stages needs one"),
        ("train --config=demo --config.resolution=100", "one of 4, 8"),
        ("train --config=demo --extend 5", "no run"),
        ("train --config=demo --config.width=nan", "finite"),
        ("train --config=demo --config.loss=hinge", "one of wgan"),
        ("train --config=demo --config.method=mine", "register_method"),
        ("train --config=demo --workdir=a/b/c --config.batch_size=0", "more than 0"),
        ("evaluate --data absent --metrics consistency --out a/b", "does not exist"),
        ("age absent.jpg --to 30-60 --out a/b", "spans several"),
        ("compare a", "two or more"),
        ("compare a b", "a is not a run"),
        ("encode nowhere", "nowhere is not a run"),
        ("evaluate", "--data"),
        ("evaluate --data . --metrics beauty", "Choose from"),
        ("evaluate --data . --inception absent.pth", "pt_inception-2015"),
    ],
)
def test_a_mistake_gives_status_2_and_leaves_nothing(
    mmface, tmp_path, monkeypatch, command, message
):
    monkeypatch.chdir(tmp_path)
    status, output, said = mmface(*command.split())
    assert (status, output) == (2, "")
    assert message in said
    assert not list(tmp_path.iterdir())


def test_an_age_that_was_never_seen_is_refused(finished):
    with pytest.raises(mmface_jax.UserError, match="It knows: 0-18, 19-29, 40-49"):
        mmface_jax.load(finished).generate(age=70)


def test_damaged_and_newer_models_are_refused(tmp_path):
    mmface_jax.load().export(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(mmface_jax.UserError, match="damaged"):
        mmface_jax.load(tmp_path)
    (tmp_path / "model.json").write_text('{"format": 99}')
    with pytest.raises(mmface_jax.UserError, match="Upgrade"):
        mmface_jax.load(tmp_path)
