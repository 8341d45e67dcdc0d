import collections
import functools
import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import mmface_jax
from mmface_jax import UserError
from mmface_jax.config.data import Options
from mmface_jax.config.schema import TrainerConfig
from mmface_jax.data.prepare import prepare
from mmface_jax.data.sampler import Sampler
from mmface_jax.pipeline.plan import make_plan
from mmface_jax.pipeline.request import Request
from mmface_jax.pipeline.sizing import sized
from mmface_jax.runs import history, schedule
from mmface_jax.runs.run import Run
from mmface_jax.runs.schedule import steps_of_work
from mmface_jax.training import programs
from mmface_jax.training.devices import Devices
from mmface_jax.training.meter import Meter
from mmface_jax.training.state import flatten
from mmface_jax.training.stopping import stop_requests
from tests.builders import parsed, save, shade, tiny_config


def test_the_papers_schedule():
    stages = schedule.stages(parsed(mmface_jax.load_config("celeba_hq")))
    assert [s.end - s.start for s in stages] == [48_000, *[96_000] * 5, 200_000]
    assert stages[0].alpha(np.array(0)) == 1
    assert [stages[1].alpha(np.array(48_000 + n)) for n in (0, 9600, 19_200, 50_000)] == [
        0,
        0.5,
        1,
        1,
    ]
    casia = schedule.stages(parsed(mmface_jax.load_config("casia_nir_vis")))
    assert casia == stages[:-1]


@pytest.mark.parametrize("steps", [7, 8, 13, 100, 12_345])
def test_any_total_is_shared_among_all_stages(steps):
    stages = schedule.stages(TrainerConfig(steps=steps))
    assert [s.start for s in stages] + [steps] == [0] + [s.end for s in stages]
    assert [s.resolution for s in stages if s.end > s.start] == [4, 8, 16, 32, 64, 128, 256]


def test_a_run_has_the_promised_files(finished):
    for name in (
        "config.json",
        "report.html",
        "parameters.txt",
        "samples/0000008.png",
        "samples/0000016.png",
    ):
        assert (finished / name).is_file()
    assert next((finished / "tensorboard").iterdir()).stat().st_size > 1000
    record = history.read(finished / "metrics.jsonl")[-1]
    assert {"resolution", "seconds_per_step", "critic_penalty", "generator_labels"} < record.keys()


def test_one_device_four_devices_and_pmap_take_the_same_step():
    command = [sys.executable, "-m", "tests.across_devices"]
    output = subprocess.check_output(command, cwd=Path(__file__).parent.parent)
    assert json.loads(output) == pytest.approx({"mesh": 0, "pmap": 0}, abs=1e-3)


def test_a_batch_that_the_devices_cannot_share():
    with pytest.raises(UserError, match="batch_size=18"):
        Devices(16, jax.devices() * 3)


def test_each_stage_compiles_four_programs(toy, tmp_path, caplog):
    """Its new layers, the step with and without the lazy penalty, and the sample grid."""
    jax.clear_caches()
    jax.config.update("jax_log_compiles", True)  # The context manager covers only one thread.
    try:
        mmface_jax.train(tiny_config(toy, penalty_every=4, sample_every=3), tmp_path)
    finally:
        jax.config.update("jax_log_compiles", False)
    programs = collections.Counter(re.findall(r"Compiling jit\((\w+)\)", caplog.text))
    assert programs == {"initialise": 2, "train_steps": 4, "render": 2}


def test_the_time_limit():
    times = iter([59, 61])
    with stop_requests(1, since=0, clock=lambda: next(times)) as should_stop:
        assert [should_stop(), should_stop()] == [False, True]


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    """`On` lights the top of a photo and the left of a scan. Scans are few, and mostly on."""
    folder, rng = tmp_path_factory.mktemp("stripes"), np.random.default_rng(0)
    lines = ["file,modality,On"]
    for i in range(80):
        modality, on = ("visible", i % 2) if i < 60 else ("scan", int(i % 5 > 0))
        pixels = np.full((4, 4, 3), rng.integers(20, 90), np.uint8)
        pixels[:2] += np.uint8(150 * on)
        pixels[..., 2] //= 2
        save(folder / f"{i}.png", pixels if modality == "visible" else pixels[..., 0].T)
        lines.append(f"{i}.png,{modality},{on}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


@pytest.mark.parametrize(
    ("recipe", "method", "size", "rate", "spread"),
    [
        ("custom", "styled", 8, 0.01, 1),
        ("base", "att2mface", 4, 0.003, 3),
        ("base", "age_cgan", 16, 0.002, 1),
    ],
)
def test_every_modality_learns_to_follow_the_condition(
    stripes, tmp_path, recipe, method, size, rate, spread
):
    changes = {"method": method, "start_resolution": size, "resolution": size, "steps": 800}
    changes |= {"batch_size": 16, "learning_rate": rate, "flip": False}
    quiet = {"log_every": 800, "checkpoint_every": 800, "sample_every": 800}
    mmface_jax.train(tiny_config(stripes, recipe, width=0.03, **changes, **quiet), tmp_path)
    model = mmface_jax.load(tmp_path)
    for on in (False, True):
        faces = model.generate({"On": on}, count=32)
        photos, scans = faces["visible"][..., 0] * 1.0, faces["scan"][..., 0].swapaxes(1, 2) * 1.0
        for images in (photos, scans):
            top, bottom = np.split(images, 2, axis=1)
            assert (top - bottom).mean() == pytest.approx(150 * on, abs=40)
            assert images.mean((1, 2)).std() > spread  # The noise is connected too.


def test_age_cgan_is_refused_at_a_size_where_it_cannot_learn_the_condition(stripes, tmp_path):
    config = tiny_config(stripes, "base", method="age_cgan", start_resolution=8, resolution=8)
    with pytest.raises(UserError, match="16 or more"):
        mmface_jax.train(config, tmp_path)


def test_batches_match_labels_across_modalities_and_depend_only_on_the_step(stripes, tmp_path):
    data = prepare(Options(str(stripes), align="no"), 4, tmp_path / "data")
    sampler = Sampler(data, 256, seed=0, flip=False)
    batch = sampler(7, 4)
    assert (batch.labels == batch.wanted[:, None]).all()
    for images in batch.images:
        assert ((images[:, 0, 0, 0] > 140) == batch.wanted[:, 0]).all()
    assert not np.array_equal(sampler(8, 4).keys, batch.keys)
    jax.tree.map(np.testing.assert_array_equal, Sampler(data, 256, 0, False)(7, 4), batch)


def test_a_modality_without_the_wanted_labels_gives_its_nearest(tmp_path):
    rows = ["visible,1,1,1", "visible,0,0,0", "nir,1,1,0", "nir,0,0,0"]
    for i in range(4):
        save(tmp_path / f"{i}.png", shade(i))
    (tmp_path / "t.csv").write_text(
        "file,modality,a,b,c\n" + "\n".join(f"{i}.png,{r}" for i, r in enumerate(rows))
    )
    batch = Sampler(prepare(Options(str(tmp_path), align="no"), 4, tmp_path / "out"), 64, 0, False)(
        0, 4
    )
    assert {tuple(row) for row in batch.labels[batch.wanted.all(1), 1]} == {(1, 1, 0)}


def test_a_photo_and_its_own_sketch_are_not_drawn_together(toy, tmp_path):
    data = prepare(
        Options(str(toy), attributes="Smiling", age=False, align="no"), 16, tmp_path / "data"
    )
    batch = Sampler(data, 200, 0, False)(0, 16)
    found = [
        (images[:, None] == part.images(16)).all((2, 3, 4)).argmax(1)
        for images, part in zip(batch.images, data.train, strict=True)
    ]
    assert np.mean(found[0] == found[1]) < 0.15


def test_the_result_does_not_depend_on_how_steps_are_grouped(toy, tmp_path, monkeypatch):
    """Groups end at each log line, and wherever the lazy penalty is due."""

    def ending(name, capacity, log_every):
        monkeypatch.setattr(programs, "group_size", lambda _: capacity)
        sizes = {"start_resolution": 8, "steps": 24, "checkpoint_every": 99, "penalty_every": 6}
        config = tiny_config(toy, log_every=log_every, **sizes)
        state = flatten(mmface_jax.train(config, tmp_path / name))
        records = history.read(tmp_path / name / "metrics.jsonl")
        return state, np.mean([record["critic_labels"] for record in records])

    (singly, first), (grouped, second) = ending("a", 4, 1), ending("b", 4, 12)
    jax.tree.map(np.testing.assert_array_equal, singly, grouped)
    assert first == pytest.approx(second)
    streamed, _ = ending("c", 1, 12)
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, rtol=0.01, atol=1e-3), streamed, grouped
    )


def test_custom_fits_the_machine_and_a_resume_keeps_that_choice(finished, monkeypatch, tmp_path):
    def plan(run, data):
        request = Request.read("custom", {"data.path": str(data), "feature_weight": "0"})
        config = make_plan(Run(run), request, None, 0).config
        return config.resolution, config.steps

    assert plan(tmp_path, tmp_path) == (64, 18_000)
    monkeypatch.setattr("mmface_jax.pipeline.sizing.jax", SimpleNamespace(default_backend=str))
    assert plan(tmp_path, tmp_path) == (256, 120_000)
    values = {"resolution": 0, "steps": 0, "data.path": str(finished / "data")}
    assert sized(values, {}, {})["resolution"] == 8  # The data was prepared no larger.
    assert sized(values, {}, Run(finished).values)["steps"] == 16


def test_a_run_says_how_long_it_will_take(toy, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Meter, "means", lambda _: {"seconds_per_step": 60.0})
    with caplog.at_level("INFO", "mmface_jax"):
        mmface_jax.train(tiny_config(toy), tmp_path)
    # Seven steps are left at 4 px, and then eight that each take twice as long.
    assert steps_of_work(parsed(tiny_config(toy)), 1) == 23
    assert caplog.messages.count("The remaining steps will take about 7 minutes.") == 1
