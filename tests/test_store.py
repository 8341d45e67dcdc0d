"""Prepared data when it is narrowed, fetched, damaged or written by two processes."""

import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from mmface_jax import UserError
from mmface_jax.config.data import Options
from mmface_jax.data import summary
from mmface_jax.data.conditions import Schema
from mmface_jax.data.prepare import Source, prepare
from mmface_jax.data.store import Dataset
from mmface_jax.io import files, images, tables
from tests import layouts
from tests.builders import shade

linux = pytest.mark.skipif(sys.platform != "linux", reason="It needs Linux's limits or /proc.")


@pytest.fixture
def options(tmp_path):
    layouts.celeba_hq(tmp_path / "source")
    return Options(str(tmp_path / "source"), align="no")


@pytest.fixture
def data(options, tmp_path):
    return prepare(options, 8, tmp_path / "out")


def test_select_narrows_and_finds_an_attribute_by_its_synonym(data):
    narrow = data.select(Options("", attributes="male,Mouth_Open", sketch=False))
    assert (narrow.domain.schema.fields, narrow.domain.names) == (
        ("Male", "Mouth_Open"),
        ("visible",),
    )
    assert narrow.train[0].labels.tolist() == [
        [layouts.male(i), layouts.smiling(i)] for i in range(8)
    ]
    reopened = Dataset(data.folder, Schema(("Male", "Mouth_Open")), ["visible"])
    assert reopened.fingerprint() == narrow.fingerprint()
    with pytest.raises(UserError, match="no 'Hat' condition"):
        data.select(Options("", attributes="Hat"))


def test_a_pixel_file_is_fetched_once_and_only_when_it_is_read(data, tmp_path):
    local = shutil.copytree(data.folder, tmp_path / "local", ignore=shutil.ignore_patterns("*.u8"))
    fetched = []

    def fetch(path):
        fetched.append(path.name)
        shutil.copy(data.folder / path.name, path)

    lazy = Dataset(local, fetch=fetch).select(Options(""))
    assert (lazy.fingerprint(), lazy.pool.counts.sum(), fetched) == (data.fingerprint(), 16, [])
    np.testing.assert_array_equal(lazy.train[0].images(4), data.train[0].images(4))
    lazy.test[0].images(4)
    assert fetched == ["visible_4.u8"]


@pytest.mark.parametrize("name", ["prepared.json", "summary.json", "visible.npz", "sketch_4.u8"])
def test_a_truncated_file_is_named_and_force_repairs_it(data, options, name):
    whole = (data.folder / name).read_bytes()
    (data.folder / name).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(UserError, match=rf"{name} is (damaged|incomplete).*--force"):
        prepare(options, 8, data.folder)
    assert name == "summary.json" or not Source(options).is_prepared_in(data.folder, 8)
    assert prepare(options, 8, data.folder, force=True).fingerprint() == data.fingerprint()


def test_force_keeps_a_users_file_beside_a_damaged_manifest(data, options):
    (data.folder / "prepared.json").write_text("{")
    (data.folder / "mine.npz").write_text("mine")
    with pytest.raises(UserError, match="not prepared data"):
        prepare(options, 8, data.folder, force=True)


def test_what_version_0_1_prepared_without_the_detector_opens_but_is_not_ready(data, options):
    note = "The face detector is missing, so the visible images are taken as they are."
    (data.folder / "summary.json").write_text(json.dumps({**summary.read(data), "notes": [note]}))
    with pytest.raises(UserError, match=r"without the face detector.*--force"):
        prepare(options, 8, data.folder)
    assert Source(options).is_prepared_in(data.folder, 8)  # A run that began on it resumes.


def test_the_signature_is_that_of_version_0_1(tmp_path):
    folder = tmp_path / "faces"
    folder.mkdir()
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.writestr("./im/0.png", "pixels")
    os.utime(folder / "a.zip", ns=(0, 10**9))
    signatures = [
        Source(Options(str(path))).signature(8)[:16] for path in (folder, folder / "a.zip")
    ]
    assert signatures == ["b66ff645a5c4592a", "7408370f00672f03"]


@pytest.fixture
def limit_files():
    """Makes writes past a size fail, as they do on a full disk."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limited(size, function, *arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            return function(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited


@linux
@pytest.mark.parametrize(("resolution", "size"), [(4, 100), (4, 500), (64, 20_000)])
def test_a_full_disk_gives_one_message_and_keeps_the_earlier_data(
    data, options, limit_files, resolution, size
):
    with pytest.raises(UserError, match=r"visible.* cannot be written.*disk has room"):
        limit_files(size, prepare, options, resolution, data.folder, True)
    assert sorted(os.listdir(data.folder.parent)) == ["out", "source"]
    assert prepare(options, 8, data.folder).manifest == data.manifest


@linux
@pytest.mark.parametrize(
    "write",
    [
        lambda path: images.save_png(shade(0), path),
        lambda path: images.save_gif([shade(0), shade(9)], path),
        lambda path: tables.write_csv(path, [{"file": "a" * 50}]),
    ],
)
def test_a_failed_write_keeps_the_old_file(write, limit_files, tmp_path):
    (tmp_path / "old").write_text("old")
    with pytest.raises(UserError, match="old cannot be written"):
        limit_files(10, write, tmp_path / "old")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_second_prepare_waits_for_the_first_and_finds_it_ready(options, tmp_path, monkeypatch):
    write, written, both = Source.write, [], threading.Barrier(2, timeout=30)
    building = files.building

    def together(folder):
        both.wait()
        return building(folder)

    monkeypatch.setattr(files, "building", together)
    monkeypatch.setattr(Source, "write", lambda *given: written.append(write(*given)))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: prepare(options, 8, tmp_path / "out"), range(2))
    assert (len(written), first.fingerprint()) == (1, second.fingerprint())
    assert sorted(os.listdir(tmp_path)) == ["out", "source"]


def test_a_refused_prepare_leaves_no_folder_or_lock(options, tmp_path):
    with pytest.raises(UserError, match="no column called 'Hat'"):
        prepare(Options(options.path, attributes="Hat"), 8, tmp_path / "new/deep/out")
    assert os.listdir(tmp_path) == ["source"]


@linux
def test_no_pixel_file_is_mapped_once_data_is_written(options, tmp_path):
    (tmp_path / "out").mkdir()
    data = Source(options).write(tmp_path / "out", 8)
    assert str(data.folder) not in Path("/proc/self/maps").read_text()


@linux
def test_workers_follow_the_cpu_affinity():
    script = """
import os, threading, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from mmface_jax.data.workers import each
print(len({*each(lambda _: time.sleep(0.01) or threading.get_ident(), range(32))}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
