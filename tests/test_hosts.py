"""Two real processes on loopback, and what can be checked for accelerators without one."""

import functools
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

import mmface_jax
from mmface_jax.cli import commands
from mmface_jax.data.store import Dataset
from mmface_jax.methods.registry import METHODS
from mmface_jax.pipeline.hooks import Scorer
from mmface_jax.runs import history
from mmface_jax.runs.run import Run
from mmface_jax.runs.schedule import Stage
from mmface_jax.training import hosts
from mmface_jax.training.state import abstract_state
from mmface_jax.training.step import due_periods, train_step
from mmface_jax.training.stopping import stop_requests
from tests.builders import SCORED, TINY, parsed, random_batch, score_by_pixels, small_domain

ROOT = Path(__file__).parent.parent


def start_hosts(*arguments, strike=("SIGTERM", "never"), folders=(None, None)):
    """Host 1 is the one that is struck."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [
        subprocess.Popen(
            [
                *(sys.executable, "-m", "tests.host", *(strike if index else ("SIGTERM", "never"))),
                *("train", f"--coordinator={address}", "--hosts=2", f"--host={index}", *arguments),
            ],
            cwd=folders[index],
            env={**os.environ, "PYTHONPATH": str(ROOT)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for index in range(2)
    ]


def finish(processes):
    try:
        return [(*process.communicate(timeout=240), process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


def flags(data):
    settings = {**TINY, "data.path": data}
    return ["--config=custom", *(f"--config.{key}={value}" for key, value in settings.items())]


def assert_close_ending(folder, reference):
    ours, theirs = (Run(f).checkpoints.restore(16) for f in (folder, reference))
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0.01, atol=2e-3, err_msg=name)
    assert [record["step"] for record in history.read(Run(folder).metrics)] == [*range(1, 17)]


def test_a_preempted_host_stops_both_and_they_resume_to_one_processs_result(
    toy, finished, tmp_path
):
    run, workdir = Run(tmp_path / "run"), f"--workdir=file://{tmp_path}/run"
    leader, other = finish(start_hosts(*flags(toy), workdir, strike=("SIGTERM", "4")))
    assert (leader[2], other[2]) == (-signal.SIGTERM, -signal.SIGTERM), (leader, other)
    assert run.checkpoints.steps() == [2, 4, 5]
    assert "Saved step 5" in leader[1]
    assert "step" not in other[1]
    assert {line for line in other[0].splitlines() if line.startswith("read")} == {"read 2"}

    results = finish(start_hosts(workdir, "--config.encoder_pairs=8"))
    assert [result[2] for result in results] == [0, 0], results
    assert_close_ending(run.folder, finished)
    assert mmface_jax.load(run.folder).file.encoder


def test_a_killed_host_loses_nothing_saved_and_one_process_carries_on(toy, finished, tmp_path):
    run = Run(tmp_path / "run")
    pair = start_hosts(*flags(toy), f"--workdir={run}", strike=("SIGKILL", "13"))
    assert pair[1].wait(240) == -signal.SIGKILL
    pair[0].kill()  # As a scheduler does. It would otherwise wait to be sure.
    finish(pair)
    assert run.checkpoints.steps()[-1] in (10, 12)
    mmface_jax.train(workdir=run.folder)
    assert_close_ending(run.folder, finished)


def test_hosts_wait_for_slow_preparing_share_the_scoring_and_use_no_cache(
    toy, tmp_path, monkeypatch
):
    """A collective's first connection times out after 30 seconds."""
    scored = [f"--config.{key}={value}" for key, value in {**SCORED, "score.samples": 9}.items()]
    monkeypatch.setenv("PREPARING_SECONDS", "35")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "programs"))
    run, sizes = Run(tmp_path / "run"), ("--config.resolution=4", "--config.steps=2")
    for _, message, status in finish(start_hosts(*flags(toy), *scored, *sizes, f"--workdir={run}")):
        assert status == 0, message
        assert {line for line in message.splitlines() if "scored" in line} == {"scored 5"}
    assert not list(tmp_path.glob("programs/*"))

    score_by_pixels(monkeypatch.setattr)
    scorer, data = Scorer(run.config.score), Dataset(run.folder / "data")
    (alone,) = scorer.hooks(data, lambda _: mmface_jax.load(run.folder))
    assert history.read(run.metrics)[-1]["score"] == pytest.approx(alone.call({})["score"], 0.02)


@pytest.mark.parametrize("command", ["generate", "evaluate", "export x", "train"])
def test_only_training_waits_for_the_rest_of_a_tpu_slice(mmface, monkeypatch, command):
    environment = {name: value for name, value in os.environ.items() if "TPU_" not in name}
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(commands, command.split()[0], lambda _: commands.Result({}))
    assert mmface(*command.split(), "--workdir=x" if command == "train" else "--out=x")[0] == 0
    assert environment.get("TPU_PROCESS_BOUNDS") == (None if command == "train" else "1,1,1")


def test_a_failure_in_nested_blocks_is_sent_to_the_other_hosts_once(monkeypatch):
    sent = []
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(hosts, "_exchange", lambda _, problem: sent.append(problem))
    with pytest.raises(OSError, match="full"), hosts.together(), hosts.together():
        raise OSError("full")
    assert sent == ["full"]


def test_a_containers_first_process_still_ends_with_the_signals_status(monkeypatch):
    monkeypatch.setattr(signal, "raise_signal", lambda _: None)  # The kernel drops it.
    with pytest.raises(SystemExit, match="143"), stop_requests(0, 0):
        signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)
        monkeypatch.setattr(os, "getpid", lambda: 1)


def test_one_hosts_refusal_reaches_the_other(toy, tmp_path):
    arguments = *flags(toy), f"--workdir={tmp_path}/run", "--config.batch_size=5"
    for _, message, status in finish(start_hosts(*arguments)):
        assert status == 2
        assert "A batch of 5 cannot be shared among 2 devices" in message


@pytest.mark.parametrize(
    "named",
    [
        "--hosts=2",
        "--coordinator=127.0.0.1 --hosts=2 --host=0",
        "--coordinator=127.0.0.1:1 --hosts=2 --host=2",
    ],
)
def test_half_a_cluster_is_refused(mmface, named):
    status, _, message = mmface("train", "--config=demo", *named.split())
    assert (status, "not fully named" in message) == (2, True)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        *(("celeba_hq", size) for size in (4, 8, 16, 32, 64, 128, 256)),
        *((name, 256) for name in ("custom", "imdb_wiki", "cogan", "regcgan", "stargan")),
    ],
)
def test_the_step_lowers_for_a_tpu_slice(name, size):
    config, domain = mmface_jax.load_config(name), small_domain()
    method, mesh = (
        METHODS[config.method](parsed(config), domain, size, "bfloat16"),
        AbstractMesh((16,), "b"),
    )

    def placed(tree, *axes):
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree
        )

    step = functools.partial(train_step, method, 0.9, Stage(size, 0, 9, 2.0))
    inputs = placed(abstract_state(method)), placed(random_batch(domain, size, count=16), "b")
    traced = jax.jit(step, static_argnums=2).trace(*inputs, due_periods(method, 0))
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert "num_partitions = 16" in text
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert convolutions
    assert all("xbf16>" in line for line in convolutions)
    assert "callback" not in text


def test_the_flag_that_makes_a_gpu_repeatable_is_known_to_this_xla():
    """XLA aborts on a flag that it does not know. The flag's effect needs a GPU to be seen."""
    flag = "--xla_gpu_deterministic_ops=true"
    assert flag in (ROOT / "docs/scale.md").read_text("utf-8")
    command = [sys.executable, "-c", "import jax; print(jax.jit(abs)(-1))"]
    assert subprocess.check_output(command, env={**os.environ, "XLA_FLAGS": flag}).strip() == b"1"
