"""What docs/api.md promises: a pure generator, and users' own methods and config keys."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import mmface_jax
from mmface_jax import UserError
from mmface_jax.methods import registry
from mmface_jax.runs import history
from mmface_jax.runs.run import Run
from tests.builders import TINY, tiny_config, tiny_styled

ROOT = Path(__file__).parent.parent
SMALL = {**TINY, "start_resolution": 8, "steps": 4}
FLAGS = [f"--config.{key}={value}" for key, value in SMALL.items() if key != "method"]


@pytest.fixture
def example(tmp_path):
    yield Path(shutil.copy(ROOT / "examples/symmetric.py", tmp_path))
    forget()


def forget():
    """As in a new process."""
    registry.METHODS.pop("symmetric", None)


def test_apply_is_generate_as_a_pure_function():
    model = mmface_jax.load()
    latents, conditions = model.inputs("Smiling", 45, count=2, seed=3)
    images = jax.jit(model.apply)(latents, conditions)  # The variables are first touched in here.
    faces = model.generate("Smiling", 45, count=2, seed=3)
    for name in model.modalities:
        assert np.abs((images[name].clip(-1, 1) + 1) * 127.5 - faces[name]).max() < 0.6
    mapped = jax.jit(jax.vmap(model.apply, (0, None)))(latents, conditions[0])
    np.testing.assert_allclose(mapped["sketch"][0], images["sketch"][0], atol=1e-3)
    with pytest.raises(UserError, match=r"latents of \[\.\.\., 128\]"):
        model.apply(latents[:, :5], conditions)


def test_forward_and_reverse_mode_agree_with_a_finite_difference():
    model = mmface_jax.load()
    (latent, direction), conditions = model.inputs(count=2)

    def brightness(latent):
        return model.apply(latent, conditions[0])["visible"].mean()

    forward = float(jax.jit(lambda z: jax.jvp(brightness, (z,), (direction,))[1])(latent))
    assert forward == pytest.approx(
        float(jax.jit(jax.grad(brightness))(latent) @ direction), rel=1e-3
    )
    high, low = (float(brightness(latent + step * direction)) for step in (2e-3, -2e-3))
    assert forward == pytest.approx((high - low) / 4e-3, rel=0.05)


def test_the_gradient_example_brightens_a_face():
    output = subprocess.check_output([sys.executable, ROOT / "examples/brighten.py"], text=True)
    values = [float(line.split()[-1]) for line in output.splitlines()]
    assert values == sorted(set(values))
    assert len(values) == 5


def test_a_users_method_works_with_every_command(mmface, example, toy, tmp_path):
    run = tmp_path / "run"
    start = "train", f"--config={example}", f"--workdir={run}", f"--config.data.path={toy}"
    assert mmface(*start, *FLAGS, "--config.symmetry_weight=3")[0] == 0
    assert Run(run).values["symmetry_weight"] == 3
    for command in (
        f"train --workdir={run} --extend 2",
        f"generate --model {run} --out {tmp_path}/faces",
        f"evaluate --model {run} --metrics consistency --samples 4 --out {tmp_path}/report",
        f"export {run} --out {tmp_path}/model",
        f"interpolate --model {tmp_path}/model --seeds 1,2 --out {tmp_path}/a.gif",
    ):
        forget()
        assert mmface(*command.split())[0] == 0, command
    assert ["generator_asymmetry" in r for r in history.read(Run(run).metrics)] == [True] * 6
    assert str(tmp_path) not in (tmp_path / "model/model.json").read_text()

    forget()
    moved = example.rename(tmp_path / "moved.py")
    status, _, message = mmface("generate", "--model", run, "--out", tmp_path / "more")
    assert (status, "--config" in message) == (2, True)
    assert mmface("generate", "--model", run, "--config", moved, "--out", tmp_path / "more")[0] == 0


def test_a_run_carries_on_with_an_added_loss_term(example, toy, tmp_path):
    flags = {key: str(value) for key, value in SMALL.items() if key != "method"}
    mmface_jax.train("demo", tmp_path / "plain", overrides={**flags, "data.path": str(toy)})
    flags |= {"data.path": str(toy)}

    def asymmetry(weight):
        changes = flags | {"symmetry_weight": weight, "cooldown": "0", "checkpoint_every": "99"}
        options = {"overrides": changes, "start_from": tmp_path / "plain", "extend": 60}
        mmface_jax.train(example, tmp_path / weight, **options)
        return history.read(Run(tmp_path / weight).metrics)[-1]["generator_asymmetry"]

    assert asymmetry("50") < 0.8 * asymmetry("1e-9")


def test_a_run_cannot_make_anyone_run_its_code(finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    (run / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((run / "config.json").read_text())
    for source in (run / "code.py", os.path.relpath(run / "code.py")):
        changed = config | {"method": "theirs", "method_source": str(source)}
        (run / "config.json").write_text(json.dumps(changed))
        with pytest.raises(UserError, match="no 'theirs' method"):
            mmface_jax.load(run)
    assert not (tmp_path / "ran").exists()


def test_what_cannot_be_registered():
    class Undecorated(mmface_jax.StyledConfig):
        weight: float = 1.0

    class Mine(mmface_jax.Styled):
        config: Undecorated

    for name, method, message in (
        ("styled", mmface_jax.Styled, "new name"),
        ("mine", dict, "subclass"),
        ("mine", Mine, "Decorate Undecorated"),
    ):
        with pytest.raises(UserError, match=message):
            mmface_jax.register_method(name, method)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("config.stpes = 5", "no key 'stpes'. Did you mean steps"),
        ("config.data.pth = 'x'", "Did you mean data.path"),
        ("config.critic_norm = 'none'", "styled method does not use critic_norm"),
    ],
)
def test_an_unknown_or_unused_key_in_a_file_is_refused_by_name(tmp_path, line, message):
    lines = "import mmface_jax", "def get_config():", "  config = mmface_jax.load_config('demo')"
    (tmp_path / "mine.py").write_text("\n".join([*lines, f"  {line}", "  return config"]))
    with pytest.raises(UserError, match=message):
        mmface_jax.train(tmp_path / "mine.py", tmp_path / "run")


def test_keys_that_are_newer_than_a_run_keep_its_old_behaviour(toy, tmp_path):
    old = {"standardise": False, "tied_start": False, "equalised_rate": True}
    mmface_jax.train(tiny_config(toy, steps=2, **old), run := tmp_path / "run")
    before = mmface_jax.load(run).generate()["visible"]
    stored = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps({k: stored[k] for k in stored.keys() - old}))
    np.testing.assert_array_equal(mmface_jax.load(run).generate()["visible"], before)
    assert mmface_jax.train(tiny_config(toy, steps=2), run, extend=1).step == 3
    assert old.items() < Run(run).values.items()


def test_a_short_run_trains_its_encoder_briefly_unless_told_otherwise(toy, tmp_path):
    config = tiny_styled(toy, resolution=8, steps=2, encoder_pairs=100_000)
    mmface_jax.train(config, tmp_path)
    assert (tmp_path / "encoders/2_on_16_pairs").is_dir()
    shutil.rmtree(tmp_path / "encoders")
    mmface_jax.train(config, tmp_path, overrides={"encoder_pairs": "24"})
    assert (tmp_path / "encoders/2_on_24_pairs").is_dir()


def test_the_api_page_names_everything_public():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text("utf-8")))
    assert set(mmface_jax.__all__) <= words
    assert all(hasattr(mmface_jax, name) for name in mmface_jax.__all__)
