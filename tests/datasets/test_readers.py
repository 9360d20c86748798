import hashlib
import os
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from mmcl_lib.datasets import (
    ADIENCE_GROUPS,
    DatasetAbsent,
    aligned_faces,
    load_dataset,
    load_labels,
    write_stand_in,
)
from mmcl_lib.datasets.stand_in import LAYOUTS


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode())
    return root


def by_name(table):
    return table.set_index(table.path.map(lambda path: Path(path).name))


def test_utkface_reads_malformed_names_and_drops_copies(tmp_path):
    files = {
        "25_1_3_20170116220224657.jpg.chip.jpg": "a",
        "25_1_3_20170116220224658.jpg.chip.jpg": "a",
        "39_1_20170116174525125.jpg.chip.jpg": "b",
        "24_0_1_20170116220224657 .jpg.chip.jpg": "c",
        "53__0_20170116184028385.jpg": "d",
        "30_0_0_20170116220224657.jpg.chip.jpg": "e",
        "45_0_0_20170116220224657.jpg.chip.jpg": "e",
        "logo.jpg": "f",
    }
    table = load_dataset("utkface", write(tmp_path, files))
    assert table[["age", "gender", "race"]].fillna("?").to_numpy().tolist() == [
        [24, "male", "black"],
        [25, "female", "indian"],
        [39, "?", "?"],
        [53, "?", "white"],
    ]
    dropped = {"copy of another file": 1, "copies with conflicting ages": 2, "no age in the name": 1}
    assert table.attrs["dropped"] == dropped
    assert not table.attrs["stand_in"]


def test_utkface_split_follows_from_the_bytes(tmp_path):
    table = load_dataset("utkface", write(tmp_path, {f"9_0_0_{n:017}.jpg": str(n) for n in range(300)}))
    sides = ["train"] * 8 + ["test"] * 10 + ["tune"] * 4 + ["calibrate"] * 4 + ["train"] * 74
    digests = [hashlib.sha256(str(n).encode()).hexdigest() for n in range(300)]
    assert table.split.tolist() == [sides[int(digest[:8], 16) % 100] for digest in digests]


def test_morph2_reads_the_csv_or_the_names_alone(tmp_path):
    write(tmp_path, {"a/Album2/009055_01M54.JPG": "", "a/Album2/19066_0F41.jpg": ""})
    names = load_dataset("morph2", tmp_path)
    expected = [[54, "9055", "male"], [41, "19066", "female"]]
    assert names[["age", "person", "gender"]].to_numpy().tolist() == expected
    csv = (
        "id_num,picture_num,dob,doa,race,gender,facial_hair,age,age_diff,glasses,photo\r\n"
        "9055,1,04/06/1949,11/21/2003,W,M,NULL,54,NULL,NULL,Album2/009055_1M54.JPG\r\n"
        "19066,0,01/01/1962,11/21/2003,B,F,NULL,41,NULL,NULL,Album2/019066_0F41.JPG\r\n"
        "19066,1,01/01/1962,11/21/2004,B,F,NULL,42,365,NULL,Album2/019066_1F42.JPG\r\n"
    )
    listed = load_dataset("morph2", write(tmp_path, {"morph_2008_nonCommercial.csv": csv}))
    pd.testing.assert_frame_equal(listed.drop(columns="race"), names, check_dtype=False)
    assert listed.race.tolist() == ["white", "black"]
    assert (listed.attrs["listed"], listed.attrs["dropped"]) == (3, {"image missing": 1})


@pytest.mark.parametrize(
    "kind", ["faces/7@N04/coarse_tilt_aligned_face", "aligned/7@N04/landmark_aligned_face"]
)
def test_adience_keeps_the_eight_intervals_in_order(tmp_path, kind):
    labels = ["(8, 12)", "(60, 100)", "(15, 20)", "None", "35", "(27, 32)"]
    rows = [f"7@N04\t{n}_o.jpg\t3\t{label}\t{'fu'[n % 2]}\t0" for n, label in enumerate(labels)]
    files = {"fold_2_data.txt": "\n".join(["user_id\toriginal_image\tface_id\tage\tgender\tx", *rows])}
    table = load_dataset("adience", write(tmp_path, files | {f"{kind}.3.{n}_o.jpg": "" for n in range(6)}))
    assert table.age.tolist() == [10, 80, 17.5]
    assert table.age_group.cat.codes.tolist() == [2, 7, 3]
    assert ADIENCE_GROUPS[table.age_group.max()] == (60, 100)
    assert table.gender.fillna("?").tolist() == ["female", "?", "female"]
    assert (set(table.fold), table.person.nunique()) == ({2}, 1)
    assert list(table.attrs["dropped"].values()) == [1, 1, 1]
    assert "x" not in table  # Adience's box is in the original photo, not in these files


def test_lap2016_finds_images_in_any_part(tmp_path):
    files = {
        "labels/train_gt.csv": "image,mean,stdv\n1.jpg,35.5,0\n2.jpg,20,3.5\n3.jpg,9,1\n",
        "test_gt.csv": "image,mean,stdv\r\n4.jpg,70.25,6\r\n",
    }
    images = dict.fromkeys(["train_1/1.jpg", "train_2/train_2/2.jpg", "test_2/4.jpg", "test_2/._4.jpg"], "")
    table = load_dataset("lap2016", write(tmp_path, files | images))
    expected = [[35.5, 0, "train"], [20, 3.5, "train"], [70.25, 6, "test"]]
    assert table[["age", "age_std", "split"]].to_numpy().tolist() == expected
    assert (table.attrs["listed"], table.attrs["dropped"]) == (4, {"image missing": 1})


def test_imdb_wiki_ages_come_from_matlab_days_and_doubtful_records_go(tmp_path):
    june, july = (date(1980, month, day).toordinal() + 366 for month, day in [(6, 30), (7, 2)])
    records = {
        "dob": [june, july, 47, june, june, june, june],
        "photo_taken": np.full(7, 2010, np.uint16),
        "full_path": np.array([f"0{n}/a.jpg" for n in range(7)], object),
        "gender": [0, 1, 1, 1, 1, 1, np.nan],
        "name": np.array(["A", "", *"BCDEF"], object),
        "face_score": [2, 2, 2, -np.inf, 2, 0.8, 2],
        "second_face_score": [np.nan] * 4 + [1.5] + [np.nan] * 2,
    }
    write(tmp_path, {"imdb_crop/00/a.jpg": "", "imdb_crop/01/a.jpg": "", "imdb/notes.txt": ""})
    for folder in ("imdb", "imdb_crop"):  # the labels also come in an archive of their own
        savemat(tmp_path / folder / "imdb.mat", {"imdb": records})
    table = load_dataset("imdb_wiki", tmp_path)
    assert table[["age", "gender", "person"]].fillna("?").to_numpy().tolist() == [
        [30, "female", "A"],
        [29, "male", "?"],
    ]
    assert list(table.attrs["dropped"].values()) == [1] * 5


def test_a_damaged_mat_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"wiki\.mat is not"):
        load_dataset("imdb_wiki", write(tmp_path, {"wiki.mat": "<html>"}))


def test_imagenet_classes_have_one_number_in_both_splits(tmp_path):
    names = ["train/n02/a.JPEG", "train/n01/b.JPEG", "val/n02/c.JPEG", "test/d.JPEG"]
    table = by_name(load_dataset("folder", write(tmp_path, dict.fromkeys(names, ""))))
    assert table.label.to_dict() == {"a.JPEG": 1, "b.JPEG": 0, "c.JPEG": 1}
    assert table.split["c.JPEG"] == "valid"
    assert table.attrs["dropped"] == {"not in a class folder": 1}


def test_loose_photos_are_all_kept_without_labels(tmp_path):
    table = load_dataset("folder", write(tmp_path, dict.fromkeys(["a.jpg", "train/b.png", "Thumbs.db"], "")))
    assert len(table) == 2
    assert table.age.isna().all()
    assert not {"label", "split"} & set(table)


@pytest.mark.parametrize("name", sorted(set(LAYOUTS) - {"table"}))
def test_an_absent_data_set_differs_from_a_wrong_root(tmp_path, monkeypatch, name):
    monkeypatch.setenv("MMCL_DATA", str(tmp_path))
    for _ in ("no folder", "an empty folder"):
        with pytest.raises(DatasetAbsent, match=r"data/README\.md"):
            load_dataset(name)
        with pytest.raises(FileNotFoundError, match="Check the path") as wrong:
            load_dataset(name, tmp_path / name)
        assert not isinstance(wrong.value, DatasetAbsent)
        (tmp_path / name).mkdir(exist_ok=True)
    write_stand_in(name, tmp_path / name, 4, seed=0)
    assert len(load_dataset(name)) == 4


def test_a_wrong_data_root_or_name_is_not_taken_for_an_absent_data_set(tmp_path, monkeypatch):
    monkeypatch.setenv("MMCL_DATA", str(tmp_path / "typo"))
    for name, cause in [("morph2", "typo"), ("morph", "lap2016, morph2")]:
        with pytest.raises(FileNotFoundError, match=cause) as wrong:
            load_dataset(name)
        assert not isinstance(wrong.value, DatasetAbsent)


def test_labels_without_images_can_still_be_counted(tmp_path, monkeypatch):
    monkeypatch.setenv("MMCL_DATA", str(tmp_path))
    shutil.rmtree(write_stand_in("adience", tmp_path / "adience", 8, seed=0) / "faces")
    assert len(load_labels("adience")) == 8
    with pytest.raises(DatasetAbsent, match=r"None of the 8 images.*tried .*coarse_tilt"):
        load_dataset("adience")


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_stand_in_is_read_and_all_its_faces_are_found(tmp_path, name):
    table = load_dataset(name, write_stand_in(name, tmp_path, 20, seed=1))
    assert table.attrs["stand_in"]
    assert set(table.dataset) == {table.attrs["name"]}
    assert aligned_faces(table, 32).table.detected.tolist() == [True] * 20


def test_a_stand_in_repeats_replaces_itself_and_spares_other_files(tmp_path):
    def contents(folder, count, seed):
        table = load_dataset("utkface", write_stand_in("utkface", folder, count, seed))
        return [Path(path).read_bytes() for path in table.path]

    other = contents(tmp_path / "a", 9, seed=1)
    write(tmp_path, {"a/mine.txt": "keep", "real/mine.txt": "keep"})
    assert contents(tmp_path / "a", 5, seed=0) == contents(tmp_path / "b", 5, seed=0) != other[:5]
    assert (tmp_path / "a/mine.txt").exists()
    with pytest.raises(FileExistsError):
        contents(tmp_path / "real", 5, seed=0)


def test_the_age_of_a_drawn_stranger_can_be_learned(tmp_path):
    faces = aligned_faces(load_dataset(write_stand_in("table", tmp_path, 80, seed=0)), 16)
    colours, ages = np.c_[faces[:][:, 4:12, 4:12].mean(axis=(1, 2)), np.ones(80)], faces.table.age
    errors = colours[48:] @ np.linalg.lstsq(colours[:48], ages[:48])[0] - ages[48:]
    assert errors.abs().mean() < 0.25 * (ages[48:] - ages[48:].median()).abs().mean()


def real_labels(name):
    if not os.environ.get("MMCL_DATA"):
        pytest.skip("MMCL_DATA is not set")
    try:
        return load_labels(name)
    except DatasetAbsent:
        pytest.skip(f"{name} is absent")


def test_real_adience_counts():
    table = real_labels("adience")
    assert (len(table), sum(table.attrs["dropped"].values())) == (17_393, 19_370 - 17_393)
    assert table.groupby("person").fold.nunique().max() == 1


def test_real_lap2016_counts():
    table = real_labels("lap2016")
    assert table.split.value_counts().to_dict() == {"train": 4113, "valid": 1500, "test": 1978}
    assert (table.age_std == 0).sum() == 29


def test_real_wiki_counts():
    table = real_labels("imdb_wiki")
    if not table.path.str.contains(r"wiki_crop[/\\]").all():
        pytest.skip("these counts are of WIKI alone")
    assert (len(table), sum(table.attrs["dropped"].values())) == (38_138, 62_328 - 38_138)
