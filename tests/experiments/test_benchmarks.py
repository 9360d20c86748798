import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from mmcl_lib.age.batching import read_faces
from mmcl_lib.age.estimator import AgeEstimator
from mmcl_lib.age.model import AgeModel
from mmcl_lib.age.model_file import read_model
from mmcl_lib.age.network import Reader
from mmcl_lib.datasets import aligned_faces, load_dataset, write_stand_in
from mmcl_lib.datasets.catalogue import DATASETS
from mmcl_lib.experiments import records
from mmcl_lib.experiments.benchmarks import PROFILES, given_model, run_benchmark
from mmcl_lib.experiments.data import obtain
from mmcl_lib.experiments.notebook import Run
from mmcl_lib.graph import ENCODERS


def start(folder, model="default", profile="smoke", record=False, **settings):
    settings = replace(PROFILES["smoke"], **settings)
    return Run(profile, model=model, output=str(folder), record=record, name="run", settings=settings)


def drawn(name, folder, count=80):
    return load_dataset(name, write_stand_in(name, folder / name, count, 0))


def as_if_real(table):
    table = table.copy()
    table.attrs["stand_in"] = False
    return table


def written(result, name):
    return pd.read_csv(result.run.folder / f"{name}.csv")


@pytest.fixture(scope="module")
def untrained():
    torch.manual_seed(0)
    return AgeModel.fresh(replace(ENCODERS["mmcl_vig_tiny"], depth=1))


@pytest.fixture(scope="module")
def morph2(tmp_path_factory, untrained):
    folder = tmp_path_factory.mktemp("morph2")
    return run_benchmark(start(folder), untrained, drawn("morph2", folder))


@pytest.fixture(scope="module")
def adience(tmp_path_factory, morph2):
    folder = tmp_path_factory.mktemp("adience")
    return run_benchmark(start(folder), morph2.model, drawn("adience", folder, 60))


@pytest.fixture(scope="module")
def lap2016(tmp_path_factory, morph2):
    """Its first test photo shows no face, and a training photo is a copy of its second."""
    folder = tmp_path_factory.mktemp("lap2016")
    table = drawn("lap2016", folder, 60)
    tests, trains = (table.path[table.split == side].tolist() for side in ("test", "train"))
    Image.new("RGB", (100, 100), "grey").save(tests[0])
    shutil.copy(tests[1], trains[0])
    return run_benchmark(start(folder), morph2.model, table)


@pytest.mark.parametrize("name", ["random", "by person"])
def test_every_test_photo_is_scored_by_a_saved_model_that_never_saw_it(morph2, name):
    split, scored = written(morph2, name.replace(" ", "_")), written(morph2, "predictions")
    scored = scored[scored.split == name]
    assert sorted(scored.path) == sorted(split.path[split.split == "test"]) and len(scored) == 16
    again = AgeEstimator.load(morph2.run.folder / f"{name.replace(' ', '_')}.safetensors").predict_table(
        scored
    )
    assert not again.seen.any()
    assert again.predicted.tolist() == pytest.approx(scored.predicted.tolist(), abs=0.01)
    assert morph2.scores.mae[name, "fine-tuned"] == pytest.approx(
        (scored.predicted - scored.age).abs().mean()
    )


@pytest.mark.parametrize("name", ["random", "by_person"])
def test_the_share_of_people_seen_agrees_with_the_written_split(morph2, name):
    split = written(morph2, name)
    people = split.path.map(lambda path: Path(path).name.split("_")[0])
    tested, learned = (set(people[(split.used_for == "test") == side]) for side in (True, False))
    share = morph2.scores.people_seen[name.replace("_", " "), "fine-tuned"]
    assert share == pytest.approx(len(tested & learned) / len(tested))
    assert share > 0.8 if name == "random" else share == 0


def test_a_model_from_the_random_split_is_scored_on_no_face_or_person_that_it_knows(morph2, tmp_path):
    saved = morph2.run.folder / "random.safetensors"
    result = run_benchmark(start(tmp_path, str(saved)), read_model(saved), morph2.table)
    assert result.scores.index.tolist() == [("random", "as given")]  # it knows everyone in the other split
    assert result.counts.seen_before.tolist() == [0, 16] and not result.counts.learned_from.any()
    assert "16 test faces are left out" in result.conditions()
    assert (tmp_path / "predictions_random.csv").exists()


def test_a_person_is_known_even_from_a_photo_that_the_split_file_leaves_out(morph2, tmp_path):
    split = written(morph2, "random")
    split[split.split == "test"].to_csv(file := tmp_path / "tests.csv", index=False)
    model = read_model(morph2.run.folder / "random.safetensors")
    with pytest.raises(ValueError, match="learned from every test face or person"):
        run_benchmark(start(tmp_path, split_file=str(file)), model, morph2.table)


def test_a_written_split_can_be_given_back_and_the_cap_spares_test_faces(morph2, untrained, tmp_path):
    run = start(tmp_path, split_file=str(morph2.run.folder / "by_person.csv"), max_faces=30)
    result = run_benchmark(run, untrained, morph2.table)
    assert result.final.path.tolist() == morph2.final.path.tolist()
    assert written(result, "given_split").used_for.isin(["train", "tune", "calibrate"]).sum() == 30
    assert "capped at 30" in result.conditions() and "capped" not in morph2.conditions()


def test_adience_is_answered_by_the_eight_way_classifier_of_each_fold(adience):
    tuned, accuracies = adience.final, []
    assert sorted(tuned.path) == sorted(adience.table.path)
    for fold in range(5):
        model = read_model(adience.run.folder / f"fold_{fold}.safetensors")
        faces = aligned_faces(adience.table[adience.table.fold == fold], model.crop_size)
        chances = model.answering.head.group_probabilities(read_faces(Reader(model.network), faces).features)
        assert chances.shape[1] == 8 and not model.has_seen(faces.table).any()
        accuracies.append(np.mean(chances.argmax(axis=1) == faces.table.age_group.cat.codes))
    summary = adience.five_folds.loc["fine-tuned"]
    assert [summary.exact, summary.exact_sd] == pytest.approx(
        [np.mean(accuracies), np.std(accuracies, ddof=1)]
    )


def test_a_model_from_one_fold_gives_no_five_fold_result(adience, tmp_path):
    result = run_benchmark(
        start(tmp_path), read_model(adience.run.folder / "fold_2.safetensors"), adience.table
    )
    assert set(result.predictions.fold) == {2} and result.five_folds is None


def test_part_of_adience_is_scored_as_given_and_counted(adience, morph2, tmp_path):
    result = run_benchmark(start(tmp_path), morph2.model, as_if_real(adience.table[:8]))
    assert result.five_folds is None and result.scores.index.tolist() == [("part of the data", "as given")]
    assert "8 photos of 2 people" in result.conditions() and "not its result" in result.conditions()


def test_a_copy_of_a_test_photo_is_not_learned_from(lap2016):
    split = written(lap2016, "test_split")
    assert split.used_for[split.split == "train"].isna().tolist()[:2] == [True, False]
    assert set(split.used_for[split.split == "valid"]) == {"tune", "calibrate"}
    assert not lap2016.model.has_seen(lap2016.final).any()


def test_a_photo_with_no_face_is_scored_by_its_centre_but_not_answered_by_predict(lap2016):
    tests = lap2016.table[lap2016.table.split == "test"]
    estimator, scores, photos = (
        AgeEstimator(lap2016.model),
        lap2016.scores.iloc[-1],
        lap2016.from_photos.iloc[-1],
    )
    assert (scores.faces, scores.centre_crops) == (len(tests), 1)
    assert scores.epsilon_error == pytest.approx(estimator.evaluate(tests).epsilon_error, abs=1e-3)
    ages = estimator.predict(tests.path).drop_duplicates("photo").age.to_numpy()
    assert photos.mae == pytest.approx(np.nanmean(np.abs(ages - tests.age)), abs=1e-3)
    assert photos.answered == pytest.approx(1 - 1 / len(tests))


def test_degradation_is_paired_with_the_untouched_photo(morph2, tmp_path):
    result = run_benchmark(start(tmp_path, degraded_faces=50), morph2.model, drawn("utkface", tmp_path, 60))
    faces, estimator = result.final, AgeEstimator(result.model)
    grey = [Image.open(path).convert("L") for path in faces.path]
    before, after = (
        estimator.predict(one).drop_duplicates("photo").age.to_numpy() for one in (faces.path, grey)
    )
    added = np.nanmean(np.abs(after - faces.age) - np.abs(before - faces.age))
    assert result.degraded.mae_added["greyscale"] == pytest.approx(added, abs=1e-3) and added != 0


def test_stand_in_results_meet_no_published_figure_and_make_no_record(lap2016, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "FOLDER", tmp_path / "records")
    monkeypatch.setattr(records, "provenance", dict)
    result = replace(lap2016, run=start(tmp_path, "accurate", "cpu", record=True))
    result.finish()
    assert "stand-in" in result.title and result.beside_published() is None and not records.FOLDER.exists()

    result = replace(result, table=as_if_real(result.table))
    result.finish("from_photos")
    record = json.loads((records.FOLDER / "run_accurate.json").read_text())["results"]
    assert [row["model"] for row in record["from_photos"]] == ["as given", "fine-tuned"]
    compared = result.beside_published().epsilon_error
    assert compared["MMCL-GCN, Table 2", "MMCL-GCN"] == 0.2157
    assert compared.iloc[-1] == pytest.approx(record["scores"][-1]["epsilon_error"], abs=1e-4)


def test_the_paper_profile_refuses_to_start_without_its_earlier_stages(tmp_path):
    with pytest.raises(ValueError, match="02_pretrain"):
        given_model(start(tmp_path, "mmcl_vig_tiny", "paper"))


def test_a_new_data_set_needs_only_a_reader_and_a_line(tmp_path, monkeypatch):
    photos = drawn("table", tmp_path, 8)[["path", "age"]]
    reader = SimpleNamespace(SOURCE="Ask the family", read=lambda root: photos)
    monkeypatch.setitem(sys.modules, "mmcl_lib.datasets.readers.album", reader)
    monkeypatch.setitem(DATASETS, "album", "largest")
    monkeypatch.setenv("MMCL_DATA", str(tmp_path))
    run = start(tmp_path / "run", profile="cpu")
    assert obtain("album", run).attrs["stand_in"]

    (tmp_path / "album").mkdir()
    result = run_benchmark(run, given_model(run), obtain("album", run))
    assert result.final.path.tolist() == photos.path.tolist()
    assert result.conditions().startswith("album") and result.beside_published() is None
    with pytest.raises(ValueError, match="no data set 'albun'"):
        obtain("albun", run)


def test_two_models_saved_by_notebooks_keep_their_own_predictions(tmp_path):
    model, table = read_model("default"), drawn("utkface", tmp_path).assign(split="test")[:4]
    for folder in ("first", "second"):
        run_benchmark(start(tmp_path / "run", f"runs/{folder}/model.safetensors"), model, table)
    names = {file.stem for file in (tmp_path / "run").glob("predictions*")}
    assert names == {"predictions_first_model", "predictions_second_model"}
