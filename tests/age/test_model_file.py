import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from mmcl_lib import AgeEstimator
from mmcl_lib.age import model_file
from mmcl_lib.age.network import Reader
from mmcl_lib.age.ranges import part_of
from mmcl_lib.faces import portraits

VERSION_1 = Path(__file__).with_name("version_1.safetensors")


@pytest.mark.parametrize("version", range(1, model_file.VERSION + 1))
def test_a_model_of_each_format_version_gives_the_ages_that_it_gave_when_saved(version):
    file = VERSION_1.with_stem(f"version_{version}")
    model = AgeEstimator.load(file).model
    ramp = np.add.outer(np.arange(36), np.arange(36))[..., None] * np.array([1, 2, 3])
    crops = np.array([(ramp + offset) % 256 for offset in (0, 60, 120)], np.uint8)
    expected = np.loadtxt(file.with_suffix(".txt"))
    assert model.answering(Reader(model.network)(crops)) == pytest.approx(expected, abs=0.05)
    assert [stage["stage"] for stage in model.history] == ["fine-tuning", "ML-IELM and ranges", "correction"]
    assert len(model.seen) == 320


def test_version_1s_ranges_are_still_those_of_its_four_bands(tmp_path):
    bands = json.loads(safe_open(VERSION_1, "numpy").metadata()["range_reach"])
    AgeEstimator.load(VERSION_1).save(tmp_path / "again.safetensors")
    ages = np.arange(0, 120.0)
    for file in (VERSION_1, tmp_path / "again.safetensors"):
        reach = AgeEstimator.load(file).model.answering.reach
        assert reach[part_of(ages)].tolist() == np.repeat(bands, [13, 17, 30, 60]).tolist()


def test_a_saved_model_gives_the_same_answers(tiny, tmp_path):
    AgeEstimator(tiny).save(tmp_path / "model.safetensors")
    reloaded = AgeEstimator.load(tmp_path / "model.safetensors")
    pd.testing.assert_frame_equal(reloaded.predict(portraits()), AgeEstimator(tiny).predict(portraits()))
    assert reloaded.model.history == tiny.history


def test_an_encoder_without_a_head_says_what_to_do(tiny, tmp_path):
    AgeEstimator(replace(tiny, answering=None)).save(tmp_path / "encoder.safetensors")
    with pytest.raises(ValueError, match="03_finetune"):
        AgeEstimator.load(tmp_path / "encoder.safetensors").predict(portraits())


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: b"not a model",
        lambda whole: whole[:-100],
        lambda whole: whole[:-100] + bytes([whole[-100] ^ 1]) + whole[-99:],
        lambda whole: whole.replace(b"centre", b"mirror"),
    ],
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(damage(VERSION_1.read_bytes()))
    with pytest.raises(ValueError, match=r"model\.safetensors is damaged"):
        AgeEstimator.load(tmp_path / "model.safetensors")


def test_foreign_newer_and_missing_files_are_told_apart(tmp_path):
    save_file({"weight": np.zeros(3)}, tmp_path / "foreign")
    metadata = safe_open(VERSION_1, "numpy").metadata()
    save_file(load_file(VERSION_1), tmp_path / "newer", metadata | {"format_version": "99"})
    with pytest.raises(ValueError, match="not an mmcl age model"):
        AgeEstimator.load(tmp_path / "foreign")
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        AgeEstimator.load(tmp_path / "newer")
    with pytest.raises(FileNotFoundError, match=r"shipped model.*default"):
        AgeEstimator.load("acurate")


def test_a_failed_save_leaves_the_old_file_whole(tiny, tmp_path, monkeypatch):
    def full_disk(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError("No space left on device")

    (tmp_path / "model.safetensors").write_bytes(b"old")
    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        AgeEstimator(tiny).save(tmp_path / "model.safetensors")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_the_shipped_models_are_small_and_learned_from_no_test_split():
    files = sorted(model_file.SHIPPED.glob("*.safetensors"))
    assert [file.stem for file in files] == ["accurate", "default"]
    for file in files:
        assert file.stat().st_size <= 20e6
        history = safe_open(file, "numpy").metadata()["history"]
        assert '"split": "train"' in history and '"split": "test"' not in history
