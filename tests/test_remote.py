"""Runs and data in a bucket. `file://` takes the same path through the code as `gs://`."""

import shutil
import tempfile

import pytest

import mmface_jax
from mmface_jax import UserError
from mmface_jax.config.cache import cache_folder
from mmface_jax.config.data import Options
from mmface_jax.data.prepare import prepare
from mmface_jax.io import buckets
from mmface_jax.runs.run import Run
from mmface_jax.runs.workdir import claimed
from mmface_jax.training.meter import Meter
from tests.builders import assert_same_ending, tiny_config


@pytest.fixture
def stored(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "bucket" / "run")


def test_a_run_and_its_data_in_a_bucket_end_as_local_ones_do(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("MMFACE_CACHE", str(tmp_path / "cache"))
    shutil.copytree(finished / "data", tmp_path / "data")
    config, url = tiny_config(f"file://{tmp_path}/data"), f"file://{tmp_path}/run"
    assert mmface_jax.train(config, url, overrides={"max_minutes": "1e-9"}).step == 1
    mmface_jax.train(workdir=url, overrides={"max_minutes": "0"})
    assert_same_ending(tmp_path / "run", finished)
    assert Run(tmp_path / "run").checkpoints.steps() == [8, 12, 14, 16]
    assert (tmp_path / "run/report.html").exists()
    # No copy of the faces is left behind.
    assert not [*tmp_path.glob("mmface-*"), *cache_folder("uploads").iterdir()]


def test_commands_read_a_run_in_a_bucket(stored, finished, tmp_path, mmface):
    url = f"file://{stored}"
    assert mmface_jax.load(f"{url}@8").resolution == 4
    assert "8, 12, 14, 16" in mmface("info", url)[1]
    assert mmface_jax.evaluate(url, metrics="consistency", samples=4)["model"]["step"] == 16
    for _ in range(2):  # The same command resumes.
        mmface_jax.train(workdir=tmp_path / "again", start_from=f"{url}@12")
    assert_same_ending(tmp_path / "again", finished)


def test_a_kill_at_any_point_of_an_upload_leaves_a_whole_run(stored, monkeypatch):
    copy = buckets.LocalCopy(f"file://{stored}")
    copy.pull()
    checkpoints = copy.folder / "checkpoints"
    sizes = sorted(
        path.stat().st_size for path in (checkpoints / "16").rglob("*") if path.is_file()
    )
    for old in ("8", "12", "14"):
        shutil.rmtree(checkpoints / old)
    (checkpoints / "16").rename(checkpoints / "18")
    seen = []

    def watched(action):
        def watch(*arguments):
            action(*arguments)
            run, _ = Run.parse(f"file://{stored}")
            seen.append(run.checkpoints.steps())
            newest = run.checkpoints.path(seen[-1][-1])
            assert sorted(p.stat().st_size for p in newest.rglob("*") if p.is_file()) == sizes

        return watch

    monkeypatch.setattr(buckets, "_each", lambda action, names: list(map(action, names)))
    monkeypatch.setattr(copy, "_send", watched(copy._send))
    monkeypatch.setattr(copy._store, "rm_file", watched(copy._store.rm_file))
    copy.push()
    assert (seen[0], seen[-1]) == ([8, 12, 14, 16], [18])


def test_an_upload_clears_half_a_checkpoint_and_leaves_the_users_files(stored):
    paths = [stored / name for name in ("checkpoints/17/part", "old_checkpoints/3/mine")]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.touch()
    with claimed(f"file://{stored}") as run:
        run.publish()
    assert [path.parent.exists() for path in paths] == [False, True]


def test_an_earlier_writer_stops_once_a_later_one_has_begun(stored):
    first, second = (buckets.LocalCopy(f"file://{stored}") for _ in range(2))
    first.pull(), second.pull(), first.push()
    with pytest.raises(UserError, match="seed was"):
        mmface_jax.train(workdir=f"file://{stored}", overrides={"seed": "3"})
    first.push()  # A refused command takes nothing over.
    with claimed(stored), pytest.raises(UserError, match="Another process is training"):
        mmface_jax.train(workdir=f"file://{stored}")
    second.push()
    (first.folder / "config.json").write_text("stale")
    with pytest.raises(UserError, match="taken over"):
        first.push()
    assert Run(stored).config.seed == 0


def test_failed_uploads_lose_nothing_and_do_not_stop_training(toy, finished, tmp_path, monkeypatch):
    def send(self, name, original=buckets.LocalCopy._send):
        if name.startswith("checkpoints/") and int(name.split("/")[1]) > 4:
            raise ConnectionError("The line is down.")
        original(self, name)

    url = f"file://{tmp_path}/run"
    with monkeypatch.context() as patched, pytest.raises(UserError, match="The run is kept in"):
        patched.setattr(buckets, "RETRY_SECONDS", (0,))
        patched.setattr(buckets.LocalCopy, "_send", send)
        mmface_jax.train(tiny_config(toy), url)
    assert Run(tmp_path / "run").checkpoints.steps() == [2, 4]
    monkeypatch.setattr(Meter, "add", pytest.fail)  # No step is taken again.
    mmface_jax.train(workdir=url)
    assert_same_ending(tmp_path / "run", finished)
    assert Run(tmp_path / "run").checkpoints.steps() == [8, 12, 14, 16]


def test_only_the_pixels_that_a_run_reads_are_copied(toy, tmp_path, monkeypatch):
    def fetch(self, name, original=buckets.LocalCopy._fetch):
        copied.append(name)
        original(self, name)

    copied = []
    prepare(Options(str(toy), align="no"), 16, tmp_path / "data")
    monkeypatch.setattr(buckets.LocalCopy, "_fetch", fetch)
    config = tiny_config(f"file://{tmp_path}/data", start_resolution=8, steps=1)
    mmface_jax.train(config, tmp_path / "run", overrides={"data.sketch": "false"})
    assert [name for name in copied if name.endswith(".u8")] == ["visible_8.u8"]


def test_what_cannot_be_used_in_a_bucket_is_refused_untouched(toy, tmp_path, mmface):
    before = sorted(toy.rglob("*"))
    with pytest.raises(UserError, match="holds no run"):
        mmface_jax.train(tiny_config(toy), f"file://{toy}")
    with pytest.raises(UserError, match="must be prepared"):
        mmface_jax.train(tiny_config(f"file://{toy}"), tmp_path / "run")
    with pytest.raises(UserError, match="one with gs://"):
        mmface_jax.load("ftp://localhost/run")
    with pytest.raises(SystemExit):
        mmface("generate", "--out", "gs://bucket/faces")
    assert sorted(toy.rglob("*")) == before
