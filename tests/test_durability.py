"""Nothing is lost to a kill, a full disk or a failed upload, and each failure is one message."""

import http.server
import itertools
import json
import os
import shutil
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import mmface_jax
from mmface_jax import Diverged, UserError
from mmface_jax.config.cache import cache_folder
from mmface_jax.evaluation import distances
from mmface_jax.io import weights
from mmface_jax.runs import history
from mmface_jax.runs.run import Run
from tests.builders import SCORED, score_by_pixels, soak_config, tiny_config, tiny_styled

ROOT = Path(__file__).parent.parent


@pytest.fixture
def scores(monkeypatch):
    """Scripts the score of each scoring in turn."""

    def script(*values):
        each = iter(np.repeat(values, 2))
        monkeypatch.setattr(distances, "frechet", lambda *_: float(next(each)))

    score_by_pixels(monkeypatch.setattr)
    return script


@pytest.fixture(scope="module")
def undisturbed(toy, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        score_by_pixels(patch.setattr)
        mmface_jax.train(soak_config(toy), folder := tmp_path_factory.mktemp("calm"))
    return Run(folder)


@pytest.mark.parametrize(("scheme", "lives"), [("", 10), ("file://", 20)])
def test_a_soak_never_loses_the_latest_or_the_best(toy, undisturbed, tmp_path, scheme, lives):
    run = Run(tmp_path / "soak/run")
    command = [sys.executable, "-m", "tests.soak", toy, f"{scheme}{run}", str(lives), "0"]
    # It removes the local copies of buckets, which other tests must not share.
    own = {**os.environ, "MMFACE_CACHE": str(tmp_path / "cache")}
    result = subprocess.run(command, cwd=ROOT, env=own, capture_output=True, text=True, check=True)
    assert "Traceback" not in result.stderr, result.stderr
    endings = [json.loads(line) for line in result.stdout.splitlines()]
    assert [status == 0 for _, status, _, _ in endings] == [False] * lives + [True], endings
    for (*_, before, old), (*_, after, new) in itertools.pairwise(endings):
        assert after >= before
        assert all(new[size] <= score for size, score in old.items())
    assert len({latest for *_, latest, _ in endings}) > lives // 3
    assert run.checkpoints.steps() == undisturbed.checkpoints.steps()
    for step in run.checkpoints.steps():
        ours, theirs = run.checkpoints.restore(step), undisturbed.checkpoints.restore(step)
        assert all(ours[name].tobytes() == array.tobytes() for name, array in theirs.items())
    ours, theirs = ([r.get("score") for r in history.read(x.metrics)] for x in (run, undisturbed))
    assert ours == theirs


def test_the_best_outlives_a_better_one_that_cannot_be_saved(toy, tmp_path, scores, monkeypatch):
    import orbax.checkpoint as ocp

    def save(self, step, original=ocp.CheckpointManager.save, **options):
        if step == 15:
            raise OSError(28, "No space left on device")
        return original(self, step, **options)

    scores(5, 9, 9, 9, 1, 1)
    monkeypatch.setattr(ocp.CheckpointManager, "save", save)
    with pytest.raises(UserError, match="15 cannot be written"):
        mmface_jax.train(tiny_config(toy, start_resolution=8, **SCORED), tmp_path)
    assert mmface_jax.load(tmp_path).file.step == 3


def test_a_branch_keeps_its_own_best(toy, tmp_path, scores):
    scores(1, 9, 9, 9, 9, 9, *[5, 7, 7, 7, 7, 7])
    mmface_jax.train(tiny_config(toy, start_resolution=8, **SCORED), tmp_path / "a")
    mmface_jax.train(workdir=tmp_path / "b", start_from=f"{tmp_path / 'a'}@16", extend=14)
    assert mmface_jax.load(tmp_path / "b").file.step == 18


def test_a_score_that_a_stop_put_off_is_made_up_for(toy, tmp_path, scores):
    scores(4, 1)
    config = tiny_config(toy, start_resolution=8, steps=2, **{**SCORED, "score.every": 1})
    assert mmface_jax.train(config, tmp_path, overrides={"max_minutes": "1e-9"}).step == 1
    assert "score" not in history.read(Run(tmp_path).metrics)[0]
    mmface_jax.train(config, tmp_path)
    assert [record["score"] for record in history.read(Run(tmp_path).metrics)] == [4, 1]


def test_a_run_that_took_no_step_accepts_the_corrected_command(toy, tmp_path, monkeypatch):
    def missing(self):
        raise weights.MissingWeights("No ResNet-18.")

    monkeypatch.setattr(weights.Weights, "path", missing)
    with pytest.raises(UserError, match="No ResNet-18"):
        mmface_jax.train(tiny_styled(toy, resolution=64), tmp_path / "a/run")
    assert not list(tmp_path.iterdir())
    with pytest.raises(Diverged, match="Repeat the command"):
        mmface_jax.train(tiny_config(toy, learning_rate=1e30), tmp_path / "a/run")
    assert mmface_jax.train(tiny_config(toy, steps=2), tmp_path / "a/run").step == 2


def test_a_branch_that_took_no_step_accepts_the_corrected_command(finished, tmp_path):
    branch = {"workdir": tmp_path, "start_from": f"{finished}@14"}
    with pytest.raises(Diverged):
        mmface_jax.train(**branch, overrides={"learning_rate": "1e30"})
    assert mmface_jax.train(**branch, overrides={"learning_rate": "1e-3"}).step == 16


def test_a_full_disk_gives_one_message_and_keeps_the_old_files(mmface, tmp_path):
    assert mmface("generate", "--count=1", "--out", tmp_path)[0] == 0
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    code = (
        "import resource, sys; from mmface_jax.main import main;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)); sys.exit(main())"
    )
    command = [sys.executable, "-c", code, "generate", "--count=1", "--seed=4", "--force"]
    result = subprocess.run([*command, "--out", tmp_path], capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
    assert "0000_visible.png cannot be written" in result.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "cure"), [("labels.npz", "restores it"), ("config.json", "Restore it")]
)
def test_a_truncated_file_is_named_with_its_cure(finished, tmp_path, name, cure):
    path = shutil.copytree(finished, tmp_path / "run") / name
    os.truncate(path, 30)
    with pytest.raises(UserError, match=f"{name} is damaged.*{cure}"):
        mmface_jax.load(path.parent)
    if name == "labels.npz":
        mmface_jax.train(workdir=path.parent)
        assert mmface_jax.load(path.parent).file.step == 16


def test_a_damaged_encoder_blocks_only_what_needs_it(finished, tmp_path):
    run = Run(shutil.copytree(finished, tmp_path / "run"))
    run.encoder(16).parent.mkdir()
    run.encoder(16).write_bytes(b"cut short")
    model = mmface_jax.load(run.folder)
    assert model.generate(count=1)["visible"].shape == (1, 8, 8, 3)
    with pytest.raises(UserError, match=r"16\.safetensors is damaged.*trains it again"):
        model.age(np.zeros((8, 8, 3), np.uint8))


@pytest.mark.parametrize("fault", ["none", "other bytes", "dropped", "proxy"])
def test_a_download_is_pinned_and_checked(tmp_path, fault):
    """The hub is a stand-in on loopback, which also plays a proxy that refuses."""
    import hashlib

    content, revision, asked = b"weights" * 99, "1" * 40, []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_response(200)
            headers = {"X-Repo-Commit": revision, "ETag": '"a"', "Content-Length": len(content)}
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write({"dropped": b"", "other bytes": content.upper()}.get(fault, content))

    digest = hashlib.sha256(content).hexdigest()
    code = (
        "import time; time.sleep = lambda _: None\n"
        "from mmface_jax.io import weights\n"
        f"try: print(weights.timm('x', {revision!r}, {digest!r}).path().stat().st_size)\n"
        "except weights.MissingWeights as error: print(error)"
    )
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        settings = {"HF_ENDPOINT": f"http://{address}", "HF_HUB_CACHE": str(tmp_path)}
        if fault == "proxy":
            settings |= {"HF_ENDPOINT": f"https://{address}", "https_proxy": f"http://{address}"}
        clean = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        said = subprocess.check_output(
            [sys.executable, "-c", code], env=clean | settings, text=True
        )
        server.shutdown()
    expected = {"none": str(len(content)), "other bytes": "SHA-256"}
    assert expected.get(fault, "could not be downloaded") in said
    assert fault == "proxy" or any(f"/resolve/{revision}/" in path for path in asked)


def test_caches_are_private_even_if_an_earlier_version_made_them(tmp_path, monkeypatch):
    monkeypatch.setenv("MMFACE_CACHE", str(tmp_path))
    (tmp_path / "judges").mkdir(0o755)
    modes = {stat.S_IMODE(cache_folder(name).stat().st_mode) for name in ("features", "judges")}
    assert modes == {0o700}


def test_generating_needs_no_cache(tmp_path):
    (tmp_path / "file").touch()
    environment = {**os.environ, "MMFACE_CACHE": str(tmp_path / "file/cache")}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [sys.executable, "-m", "mmface_jax.main", "generate", "--count=1", "--out", tmp_path]
    assert subprocess.run(command, env=environment, check=False).returncode == 0
