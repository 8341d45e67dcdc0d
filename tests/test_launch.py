"""The scripts in launch/, against stand-ins for gcloud, Slurm, pip, uv and mmface."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The workers run Linux")

ROOT = Path(__file__).parent.parent
WORKERS = ("worker0", "worker1")
AWKWARD = ["two  spaces", "it's", '"$HOME"', "$(echo a);`echo b`&", "*", "~", "", "a\nb\\", "é"]
STAND_IN = """
import json, os, shutil, signal, subprocess, sys, time
from pathlib import Path

name, args, env = Path(sys.argv[0]).name, sys.argv[1:], os.environ
root = Path(env["STAND_INS"])

def record(name):
    call = dict(name=name, args=args, pid=os.getpid(), home=Path.home().name, session=os.getsid(0))
    with open(root / "calls", "a") as calls:
        calls.write(json.dumps(call) + "\\n")

def provide(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(sys.argv[0], path)

def after(flag):
    return Path(args[args.index(flag) + 1])

def save(number, _):
    time.sleep(0.3)
    record("saved")
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)

def highest(processes):
    codes = [process.wait() for process in processes]
    return max(128 - code if code < 0 else code for code in codes)

if name == "mmface":
    signal.signal(signal.SIGTERM, save)
record(name)
if name == env.get("BROKEN"):
    sys.exit(f"{name} is broken")
if name == "gcloud":
    homes = sorted(root.glob("worker*"))[: None if "--worker=all" in args else 1]
    if args[3] == "scp":
        for home in homes:
            shutil.copy(args[4], home / args[5].partition(":")[2])
    if args[3] == "ssh":
        [command] = [arg.partition("=")[2] for arg in args if arg.startswith("--command=")]
        shells = [
            subprocess.Popen(
                ["bash", "-c", command], cwd=home, env={**env, "HOME": str(home)}, process_group=0
            )
            for home in homes
        ]
        status = highest(shells)
        for shell in shells:  # The connection closes.
            try:
                os.killpg(shell.pid, signal.SIGHUP)
            except ProcessLookupError:
                pass
        sys.exit(status)
elif name == "python3":
    provide(after("--target") / "bin/uv")
elif name == "uv" and args[0] == "pip":
    assert after("--constraints").is_file()
    assert Path(args[-1].partition("[")[0], "pyproject.toml").is_file()
    provide(after("--python") / "bin/mmface")
elif name == "srun":
    count = int(env["SLURM_NTASKS_PER_NODE"])
    sys.exit(highest([subprocess.Popen(args[args.index("mmface") :]) for _ in range(count)]))
elif name == "squeue":
    print(env.get("STATE", "RUNNING"))
elif name == "mmface":
    print("A message from mmface", file=sys.stderr, flush=True)
    if "STATUS" in env:
        sys.exit(int(env["STATUS"]))
    time.sleep(60)
"""


class Cluster:
    def __init__(self, root):
        self.root, self.checkout = root, root / "my checkout"
        for folder in ("bin", *WORKERS):
            (root / folder).mkdir()
        for name in ("gcloud", "python3", "srun", "squeue", "scontrol", "mmface"):
            (root / "bin" / name).write_text(f"#!{sys.executable} -S\n{STAND_IN}")
            (root / "bin" / name).chmod(0o755)
        # Only these real programs are within reach, so no real cluster is.
        programs = "bash cat dirname flock git gzip mkdir mktemp rm setsid sleep tail tar"
        for name in programs.split():
            (root / "bin" / name).symlink_to(shutil.which(name))
        (root / "calls").touch()
        self.env = {
            "PATH": str(root / "bin"),
            "HOME": str(root),
            "STAND_INS": str(root),
            "TPU_NAME": "faces",
            "ZONE": "a-zone",
            "ACCELERATOR_TYPE": "v4-16",
            "RUNTIME_VERSION": "an-image",
            "SLURM_JOB_ID": "77",
            "SLURM_NTASKS_PER_NODE": "2",
            "SLURM_GPUS_ON_NODE": "2",
            "SLURM_CPUS_PER_TASK": "3",
        }
        shutil.copytree(ROOT / "launch", self.checkout / "launch")
        for name in ("pyproject.toml", "requirements.txt", "a file.py"):
            (self.checkout / name).write_text("old")
        for command in (["init", "-q"], ["add", "."]):
            subprocess.run(["git", *command], cwd=self.checkout, env=self.env, check=True)

    def start(self, script, *args, **settings):
        env = {key: value for key, value in (self.env | settings).items() if value is not None}
        return subprocess.Popen(
            [self.checkout / "launch" / script, *args], env=env, cwd=self.root, text=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip

    def run(self, *args, **settings):
        return finish(self.start(*args, **settings))

    def calls(self, name, field="args"):
        calls = map(json.loads, (self.root / "calls").read_text().splitlines())
        return [call[field] for call in calls if call["name"] == name]

    def wait_for(self, name, count):
        deadline = time.monotonic() + 30
        while len(self.calls(name)) < count:
            assert time.monotonic() < deadline, f"There were not {count} calls of {name}."
            time.sleep(0.05)
        return self.calls(name, "pid")

    def terminate_trainers(self, count=2):
        for pid in self.wait_for("mmface", count)[-2:]:
            os.kill(pid, signal.SIGTERM)


def finish(process):
    output, _ = process.communicate(timeout=40)
    return process.returncode, output


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    for pid in cluster.calls("mmface", "pid"):
        with contextlib.suppress(OSError):
            if bytes(tmp_path) in Path(f"/proc/{pid}/environ").read_bytes():
                os.kill(pid, signal.SIGKILL)


@pytest.fixture
def installed(cluster):
    assert cluster.run("tpu.sh", "install") == (0, "")
    return cluster


def test_a_slice_is_created_with_autocheckpoint(cluster):
    assert cluster.run("tpu.sh", "create", "--spot") == (0, "")
    assert [" ".join(call) for call in cluster.calls("gcloud")] == [
        "alpha compute tpus tpu-vm create faces --zone=a-zone --accelerator-type=v4-16 "
        "--version=an-image --autocheckpoint-enabled --spot"
    ]


@pytest.mark.parametrize("setting", ["TPU_NAME", "ZONE", "ACCELERATOR_TYPE", "RUNTIME_VERSION"])
def test_a_missing_setting_is_named(cluster, setting):
    status, output = cluster.run("tpu.sh", "create", **{setting: None})
    assert status == 2 and output.startswith(f"Set {setting} to ")
    assert not cluster.calls("gcloud")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tpu.sh", "Usage"),
        ("tpu.sh launch", "Usage"),
        ("tpu.sh install more", "Usage"),
        ("tpu.sh train", "Give the arguments"),
        ("tpu.sh train --config=demo", "Run the install command"),
        ("slurm.sh", "Give the arguments"),
    ],
)
def test_a_wrong_command_is_explained(cluster, command, message):
    status, output = cluster.run(*command.split())
    assert status == 2 and message in output


@pytest.mark.parametrize(
    ("missing", "command", "message"),
    [
        ("bin/gcloud", "tpu.sh create", "Install the Google Cloud CLI"),
        ("bin/mmface", "slurm.sh --config=demo", "Activate the environment"),
        ("my checkout/.git/index", "tpu.sh install", "not a Git checkout"),
    ],
)
def test_a_missing_tool_is_explained(cluster, missing, command, message):
    (cluster.root / missing).unlink()
    status, output = cluster.run(*command.split())
    assert status == 2 and message in output


def test_every_worker_gets_a_new_python_and_the_extras(installed):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    calls = list(zip(installed.calls("uv", "home"), installed.calls("uv"), strict=True))
    for worker in WORKERS:
        venv, pip = (args for home, args in calls if home == worker)
        assert venv[-3:] == ["--python", "3.12", "env"]
        assert pip[-1] == "./code[tpu,gcs]"
    assert {"tpu", "gcs"} <= set(project["optional-dependencies"])
    assert all("--zone=a-zone" in call for call in installed.calls("gcloud"))


def test_installing_again_mirrors_the_tracked_files_and_keeps_runs(installed):
    (installed.checkout / "pyproject.toml").write_text("new")
    (installed.checkout / "untracked").touch()
    assert (installed.root / "worker1/mmface/code/a file.py").exists()
    (installed.checkout / "a file.py").unlink()
    (installed.root / "worker0/mmface/runs").mkdir()
    assert installed.run("tpu.sh", "install") == (0, "")
    for worker in WORKERS:
        code = installed.root / worker / "mmface/code"
        assert sorted(os.listdir(code)) == ["launch", "pyproject.toml", "requirements.txt"]
        assert (code / "pyproject.toml").read_text() == "new"
    assert (installed.root / "worker0/mmface/runs").exists()


@pytest.mark.parametrize("program", ["gcloud", "python3", "uv"])
def test_an_installation_stops_at_its_first_failure(cluster, program):
    status, output = cluster.run("tpu.sh", "install", BROKEN=program)
    assert status == 1 and set(output.splitlines()) == {f"{program} is broken"}
    assert len(cluster.calls(program)) == (1 if program == "gcloud" else len(WORKERS))


def test_training_outlives_ssh_saves_at_sigterm_and_resumes(installed):
    assert installed.run("tpu.sh", "train", *AWKWARD) == (0, "")
    assert installed.wait_for("mmface", 2) == installed.calls("mmface", "session")
    installed.terminate_trainers()
    installed.wait_for("saved", 2)
    assert sorted(installed.calls("saved", "home")) == list(WORKERS)

    assert installed.run("tpu.sh", "train", *AWKWARD) == (0, "")
    installed.wait_for("mmface", 4)
    assert installed.calls("mmface") == [["train", "--distributed", *AWKWARD]] * 4
    assert installed.run("tpu.sh", "log") == (0, "A message from mmface\n" * 4)


def test_a_busy_slice_is_left_alone_until_it_is_stopped(installed):
    assert installed.run("tpu.sh", "train", "--config=demo") == (0, "")
    trainers = installed.wait_for("mmface", 2)
    for command in (["train", "--config=demo"], ["install"]):
        status, output = installed.run("tpu.sh", *command)
        assert status == 2 and "busy" in output
    for _ in range(2):  # The second time, there is nothing to stop.
        assert installed.run("tpu.sh", "stop") == (0, "")
        assert sorted(installed.calls("saved", "pid")) == sorted(trainers)


def test_a_trainer_that_fails_at_once_is_reported(installed):
    result = installed.run("tpu.sh", "train", "--mistyped", STATUS="2")
    assert result == (2, "A message from mmface\n" * 2)


def test_sbatch_is_asked_for_a_task_per_gpu_and_an_early_signal():
    # sbatch reads no directive after the first command.
    header = re.match(r"(#.*\n)+", (ROOT / "launch/slurm.sh").read_text())[0]
    flags = dict(re.findall(r"^#SBATCH --([\w-]+)=?(.*)", header, re.MULTILINE))
    assert flags["ntasks-per-node"] == flags["gpus-per-node"] and "gpus-per-task" not in flags
    assert flags["signal"] == "TERM@300"
    assert "requeue" in flags and flags["open-mode"] == "append"


def test_a_job_near_its_limit_saves_requeues_and_finishes(cluster):
    job = cluster.start("slurm.sh", *AWKWARD)
    cluster.terminate_trainers()
    assert finish(job)[0] == 143 and len(cluster.calls("saved")) == 2
    assert cluster.calls("scontrol") == [["requeue", "77"]]

    assert cluster.run("slurm.sh", *AWKWARD, SLURM_RESTART_COUNT="1", STATUS="0")[0] == 0
    assert cluster.calls("mmface") == [["train", "--distributed", *AWKWARD]] * 4
    assert cluster.calls("srun")[0][:2] == ["--kill-on-bad-exit=0", "--cpus-per-task=3"]
    assert len(cluster.calls("scontrol")) == 1


@pytest.mark.parametrize("status", [0, 1, 2, 137])
def test_a_finished_or_failed_job_is_not_requeued(cluster, status):
    assert cluster.run("slurm.sh", "--config=demo", STATUS=str(status))[0] == status
    assert not cluster.calls("scontrol")


def test_a_cancelled_job_waits_for_the_save_and_is_not_requeued(cluster):
    job = cluster.start("slurm.sh", "--config=demo", STATE="COMPLETING")
    cluster.terminate_trainers()
    job.terminate()
    assert job.wait(30) == 143 and len(cluster.calls("saved")) == 2
    finish(job)
    assert not cluster.calls("scontrol")


@pytest.mark.parametrize(
    ("restarts", "limit", "requeued"), [("19", None, True), ("20", None, False), ("2", "2", False)]
)
def test_requeueing_has_a_limit(cluster, restarts, limit, requeued):
    settings = {"SLURM_RESTART_COUNT": restarts, "MMFACE_REQUEUES": limit, "STATUS": "143"}
    _, output = cluster.run("slurm.sh", "--config=demo", **settings)
    assert bool(cluster.calls("scontrol")) == requeued
    assert ("Submit it again" in output) != requeued


@pytest.mark.parametrize("extend", [["--extend", "5"], ["--extend=5"]])
def test_a_restart_does_not_extend_the_run_again(cluster, extend):
    for restarts, kept in ((None, extend), ("10", [])):
        cluster.run("slurm.sh", *extend, "--workdir=a", SLURM_RESTART_COUNT=restarts, STATUS="0")
        assert cluster.calls("mmface")[-1] == ["train", "--distributed", *kept, "--workdir=a"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"SLURM_JOB_ID": None}, "with sbatch"),
        ({"SLURM_GPUS_ON_NODE": "8"}, "--ntasks-per-node=8"),
        ({"MMFACE_REQUEUES": "many"}, "whole number"),
    ],
)
def test_a_wrong_job_is_explained(cluster, settings, message):
    status, output = cluster.run("slurm.sh", "--config=demo", **settings)
    assert status == 2 and message in output
    assert not cluster.calls("srun")
