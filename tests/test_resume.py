import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mmface_jax
from mmface_jax import Diverged, UserError
from mmface_jax.runs import history
from mmface_jax.runs.run import Run
from mmface_jax.runs.workdir import claimed
from tests.builders import assert_same_ending, save, shade, tiny_config


def interrupt(data, workdir, *how):
    command = [sys.executable, "-m", "tests.interrupted", data, workdir, *how]
    return subprocess.run(command, cwd=Path(__file__).parent.parent, check=False).returncode


@pytest.fixture
def copied(finished, tmp_path):
    return Path(shutil.copytree(finished, tmp_path / "copy"))


def test_a_run_killed_again_and_again_ends_bit_identical(toy, finished, tmp_path):
    run = Run(tmp_path / "killed")
    assert interrupt(toy, run.folder, "SIGKILL", "save", "6") == -signal.SIGKILL
    assert run.checkpoints.steps()[-1] == 4
    assert list(run.checkpoints.folder.glob("6.*"))
    assert interrupt(toy, run.folder, "SIGKILL", "step", "10") == -signal.SIGKILL  # Just grown.
    assert run.checkpoints.steps()[-1] in (6, 8)
    assert interrupt(toy, run.folder, "SIGKILL", "step", "13") == -signal.SIGKILL  # Mid-fade.
    assert run.checkpoints.steps()[-1] in (10, 12)
    with run.metrics.open("a") as file:
        file.write('{"step": 13, "resolu')
    mmface_jax.train(workdir=run.folder)
    assert_same_ending(run.folder, finished)
    assert sorted(path.name for path in run.checkpoints.folder.iterdir()) == ["12", "14", "16", "8"]


def test_sigterm_ctrl_c_and_the_time_limit_save_the_very_step(toy, finished, tmp_path):
    run = Run(tmp_path / "stopped")
    for name, step in (("SIGTERM", 3), ("SIGINT", 5)):
        assert interrupt(toy, run.folder, name, "step", str(step)) == -getattr(signal, name)
        assert run.checkpoints.steps()[-1] == step
    assert mmface_jax.train(workdir=run.folder, overrides={"max_minutes": "1e-9"}).step == 6
    mmface_jax.train(workdir=run.folder, overrides={"max_minutes": "0"})
    assert_same_ending(run.folder, finished)


@pytest.mark.parametrize("step", [8, 12])
def test_a_rerun_from_a_saved_state_ends_bit_identical(finished, tmp_path, mmface, step):
    command = "train", "--from", f"{finished}@{step}", f"--workdir={tmp_path / 'again'}"
    assert mmface(*command)[0] == 0
    assert_same_ending(tmp_path / "again", finished)
    assert mmface(*command)[0] == 0  # A queue may repeat the command.


def test_a_branch_may_change_the_recipe_but_not_the_networks(finished, tmp_path):
    def branch(name, **overrides):
        return mmface_jax.train(
            workdir=tmp_path / name, start_from=f"{finished}@14", overrides=overrides
        )

    kernel = branch("other", seed="1").ema["params"]["mlp"]["kernel"]
    assert not np.array_equal(kernel, mmface_jax.load(finished).file.arrays["params.mlp.kernel"])
    with pytest.raises(UserError, match=r"width was 0\.01 and is now 0\.5"):
        branch("wider", width="0.5")
    with pytest.raises(UserError, match="It has: 8, 12, 14, 16"):
        mmface_jax.train(workdir=tmp_path / "none", start_from=f"{finished}@3")
    with pytest.raises(UserError, match="holds a run already"):
        mmface_jax.train(workdir=finished, start_from=f"{finished}@8")


def test_extending_continues_the_last_stage_and_keeps_the_old_ending(copied, toy):
    assert mmface_jax.train(workdir=copied, extend=8).step == 24
    assert Run(copied).checkpoints.steps() == [8, 16, 20, 22, 24]
    assert {(r["resolution"], r["alpha"]) for r in history.read(Run(copied).metrics)[16:]} == {
        (8, 1)
    }
    assert mmface_jax.train(tiny_config(toy), copied).step == 24


def test_a_conflicting_config_is_refused_by_name(copied, toy):
    before = Run(copied).config
    with pytest.raises(UserError, match=r"learning_rate was 0\.004 and is now 0\.1"):
        mmface_jax.train(tiny_config(toy, learning_rate=0.1), copied)
    assert Run(copied).config == before


def test_data_is_judged_by_its_content(copied, toy, tmp_path):
    moved = Path(shutil.copytree(toy, tmp_path / "moved", copy_function=shutil.copy))
    assert mmface_jax.train(workdir=copied, overrides={"data.path": str(moved)}).step == 16
    table = (moved / "labels.csv").read_text()
    (moved / "labels.csv").write_text(table.replace("003.png,1", "003.png,0"))
    with pytest.raises(UserError, match="visible labels"):
        mmface_jax.train(workdir=copied)
    (moved / "labels.csv").write_text(table)
    save(moved / "images/003.png", shade(0))
    with pytest.raises(UserError, match="visible images"):
        mmface_jax.train(workdir=copied)
    shutil.rmtree(moved)
    assert mmface_jax.train(workdir=copied).step == 16  # The run's own copy was never touched.


def test_a_mistyped_path_never_falls_back_on_the_old_data(copied, tmp_path):
    for where in ({"workdir": copied}, {"workdir": tmp_path / "new", "start_from": copied}):
        with pytest.raises(UserError, match="no data at"):
            mmface_jax.train(**where, overrides={"data.path": "typo"})


def test_a_branch_keeps_its_own_data_and_never_borrows_labels(copied, toy, tmp_path):
    source = Path(shutil.copytree(toy, tmp_path / "source"))
    table = (source / "labels.csv").rename(tmp_path / "old.csv")
    mmface_jax.train(
        workdir=copied, overrides={"data.path": str(source), "data.labels": str(table)}
    )
    mmface_jax.train(workdir=tmp_path / "a", start_from=copied, overrides={"data.path": str(toy)})
    assert Run(tmp_path / "a").config.data.labels == ""
    table.unlink()
    mmface_jax.train(workdir=tmp_path / "b", start_from=copied)
    shutil.rmtree(copied)
    assert mmface_jax.train(workdir=tmp_path / "b").step == 16


def test_a_damaged_checkpoint_is_named(copied):
    (copied / "checkpoints/16/default/_METADATA").write_text("{")
    with pytest.raises(UserError, match="16 is damaged"):
        mmface_jax.load(copied)


def test_a_second_live_trainer_is_refused(copied):
    with claimed(copied), pytest.raises(UserError, match="Another process"):
        mmface_jax.train(workdir=copied)


def test_a_folder_of_other_files_is_not_made_a_run(toy, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(UserError, match="not a run"):
        mmface_jax.train(tiny_config(toy), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]


def test_photos_kept_where_the_run_prepares_its_data_are_not_replaced(copied, toy):
    shutil.rmtree(copied / "data")
    shutil.copytree(toy, copied / "data")
    with pytest.raises(UserError, match="Move your files"):
        mmface_jax.train(workdir=copied, overrides={"data.path": str(copied / "data")})
    assert (copied / "data/labels.csv").exists()


def test_prepared_data_trains_as_its_source_does(toy, finished, tmp_path, mmface):
    assert (
        mmface("prepare", toy, "--resolution=8", "--align=no", "--out", tmp_path / "data")[0] == 0
    )
    mmface_jax.train(tiny_config(tmp_path / "data"), tmp_path / "run")
    assert_same_ending(tmp_path / "run", finished)
    with pytest.raises(UserError, match="prepared at 8 px"):
        mmface_jax.train(tiny_config(tmp_path / "data", resolution=16), tmp_path / "larger")


def test_a_non_finite_loss_stops_the_run_and_leaves_a_good_checkpoint(finished, tmp_path):
    with pytest.raises(Diverged, match=r"became (nan|inf) at step 13.*checkpoint is step 12"):
        mmface_jax.train(
            workdir=tmp_path, start_from=f"{finished}@12", overrides={"learning_rate": "1e30"}
        )
    assert Run(tmp_path).checkpoints.steps() == [12]
