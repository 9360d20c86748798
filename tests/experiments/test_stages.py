"""Notebooks 02 and 03's logic, on drawn faces."""

import os
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
import torch

from mmcl_lib.age.model_file import SHIPPED, read_model, write_model
from mmcl_lib.datasets import write_stand_in
from mmcl_lib.experiments import __main__ as shell
from mmcl_lib.experiments import finetuning, pretraining
from mmcl_lib.experiments.notebook import begin
from mmcl_lib.experiments.probes import effective_rank, top1
from mmcl_lib.experiments.saving import save_model
from mmcl_lib.experiments.starting import lineage, require_earlier_stages, starting_model
from mmcl_lib.training.schedule import Schedule


def start(stage, tmp_path, **parameters):
    run = begin("stage", {"output": str(tmp_path), **parameters}, stage.PROFILES)
    model = starting_model(run, run.settings.start)
    return run, model


def test_the_effective_rank_counts_equal_directions_and_notices_a_collapse():
    spread = torch.cat([torch.eye(5), -torch.eye(5)]).numpy()
    assert effective_rank(spread) == pytest.approx(5)
    assert effective_rank(spread[:, :1] * [1, 2, 3] + 7) == pytest.approx(1)


def test_pretraining_sees_only_training_faces_and_is_probed_on_others(tmp_path):
    run, model = start(pretraining, tmp_path, datasets="lap2016")
    data = pretraining.load_data(run, model.crop_size)
    assert (set(data.unlabelled.table.split), set(data.held_out.table.split)) == ({"train"}, {"valid"})


def test_a_loss_of_ones_own_trains_on_the_same_batches_as_the_default(tmp_path):
    def doubled(outputs, settings):
        return {"loss": 2 * pretraining.joint_loss(outputs, settings)["loss"]}

    run, model = start(pretraining, tmp_path, epochs=0.5)
    data = pretraining.load_data(run, model.crop_size)
    default, own = (
        pretraining.pretrain(run, model, data, loss) for loss in (pretraining.joint_loss, doubled)
    )
    assert own.history.loss[0] == pytest.approx(2 * default.history.loss[0])
    assert not own.model.network.encoder.positions.equal(model.network.encoder.positions)


def test_pretraining_continues_on_a_folder_of_unlabelled_photos(tmp_path):
    photos = write_stand_in("table", tmp_path / "photos", 16, seed=0).parent
    run, model = start(pretraining, tmp_path, photos=str(photos), epochs=1)
    data = pretraining.load_data(run, model.crop_size)
    assert lineage(pretraining.pretrain(run, model, data).model) == "MMCL (16 images of folder)"


def test_top1_on_an_imagenet_layout_beats_chance(tmp_path):
    run, model = start(pretraining, tmp_path, datasets="imagenet", image_size=16)
    data = pretraining.load_data(run, model.crop_size)
    scores = pretraining.probe(run, {"random": model}, data)
    assert list(scores) == ["top-1, linear probe", "top-1, fine-tuned"]
    schedule = Schedule(epochs=20, batch_size=16, learning_rate=3e-3)
    assert top1(model.network, data.labelled, data.held_out, False, schedule, tmp_path, seed=0) > 0.5


def test_another_conv_keeps_the_stem_and_drops_the_head(tmp_path):
    shipped = read_model("default")
    _, model = start(finetuning, tmp_path, default_model="default", conv="gcn")
    stems = (one.network.encoder.stem.parameters() for one in (model, shipped))
    assert all(map(torch.equal, *stems))
    assert model.network.encoder.architecture.conv == "gcn" and model.answering is None


def test_the_paper_profile_names_the_command_for_a_missing_stage(tmp_path, monkeypatch):
    monkeypatch.delenv("MMCL_PROFILE")
    run, model = start(finetuning, tmp_path, profile="paper", model="mmcl_vig_tiny")
    with pytest.raises(ValueError, match=r"papermill notebooks/02_pretrain\.ipynb"):
        require_earlier_stages(run, model, imdb_wiki=False)
    pretrained = model.having_seen("MMCL", pd.DataFrame({"dataset": ["imagenet"]}))
    require_earlier_stages(run, pretrained, imdb_wiki=False)
    with pytest.raises(ValueError, match=r"papermill notebooks/03_finetune\.ipynb"):
        require_earlier_stages(run, pretrained, imdb_wiki=True)


def test_two_processes_fine_tune_from_a_shell(tmp_path):
    write_model(start(finetuning, tmp_path, image_size=32)[1], tmp_path / "start.safetensors")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    command += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "mmcl_lib.experiments"]
    command += ["finetune", f"output={tmp_path}", f"model={tmp_path / 'start.safetensors'}"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(command, env=os.environ | loopback, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Saved in") == 1
    assert read_model(tmp_path / "model.safetensors").answering is not None


def test_a_data_set_without_a_split_is_pretrained_on_beside_one_that_has_it(tmp_path):
    run, model = start(pretraining, tmp_path, datasets=["lap2016", "morph2"])
    assert pretraining.load_data(run, model.crop_size).unlabelled.table.dataset.nunique() == 2


def test_a_later_run_keeps_an_earlier_model_unless_it_is_the_same(tmp_path):
    first = start(finetuning, tmp_path)[1]
    second = replace(first, test_crops="five")
    for model in (first, first, second, second):
        save_model(model, tmp_path / "model.safetensors")
    saved = {file.stem: read_model(file).test_crops for file in tmp_path.iterdir()}
    assert saved == {"model": "five", "model.earlier-1": "centre"}


def test_labels_from_a_shell_get_the_quick_fit_as_in_the_notebook(tmp_path):
    labels = write_stand_in("table", tmp_path / "photos", 24, seed=0)
    run, model = start(finetuning, tmp_path, labels=str(labels), default_model="default")
    shell.finetune(run)
    saved = read_model(tmp_path / "model.safetensors")
    assert saved.history[-1]["stage"] == "correction"
    assert saved.network.encoder.positions.equal(model.network.encoder.positions)


def test_a_crop_size_drops_the_head_and_outlives_a_change_of_shape(tmp_path):
    _, model = start(finetuning, tmp_path, model=str(SHIPPED / "default.safetensors"), crop_size=120)
    assert (model.crop_size, model.answering) == (120, None)
    write_model(model, file := tmp_path / "framed.safetensors")
    assert start(finetuning, tmp_path, model=str(file), drop_path=0.3)[1].crop_size == 120
    assert start(finetuning, tmp_path, model=str(file), image_size=224)[1].crop_size == 256
    with pytest.raises(ValueError, match="at least the 112 px"):
        start(finetuning, tmp_path, model=str(file), crop_size=100)


def test_pretraining_with_nothing_held_out_has_no_probe(tmp_path, monkeypatch):
    obtain = pretraining.obtain
    monkeypatch.setattr(pretraining, "obtain", lambda *given: obtain(*given).query("split != 'valid'"))
    run, model = start(pretraining, tmp_path)
    data = pretraining.load_data(run, model.crop_size)
    assert len(data.unlabelled) and pretraining.probe(run, {"random": model}, data).empty


def test_a_misspelt_teacher_is_refused_before_any_face_is_read(tmp_path):
    with pytest.raises(FileNotFoundError, match="acurate"):
        finetuning.load_table(start(finetuning, tmp_path, teacher="acurate")[0])


@pytest.mark.parametrize("setting", ["teacher", "average_with"])
def test_the_quick_way_refuses_settings_that_it_would_ignore(tmp_path, setting):
    given = {"labels": __file__, "default_model": "default", setting: "default"}
    with pytest.raises(ValueError, match="Set full to true"):
        finetuning.is_quick(*start(finetuning, tmp_path, **given))
    assert not finetuning.is_quick(*start(finetuning, tmp_path, full=True, **given))


def test_average_with_puts_the_network_half_way_back_to_its_start(tmp_path):
    file = tmp_path / "model.safetensors"
    shell.finetune(start(finetuning, tmp_path, image_size=32, epochs=1)[0])
    run, before = start(finetuning, tmp_path, model=str(file), epochs=1)
    averaging, _ = start(finetuning, tmp_path, model=str(file), epochs=1, average_with=str(file))
    parts = finetuning.load_parts(run, finetuning.load_table(run), before.crop_size)
    after, mean = (finetuning.supervise(one, before, parts)[0] for one in (run, averaging))
    old, new, between = (model.network.years.weight for model in (before, after, mean))
    assert (new - old).abs().max() > 1e-3
    torch.testing.assert_close(between, (old + new) / 2, atol=1e-4, rtol=0)
