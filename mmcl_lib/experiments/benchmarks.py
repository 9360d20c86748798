"""The benchmark stage, as notebooks 04 to 07 run it: score a model, fine-tune it, and score it again."""

import io
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from mmcl_lib.age.batching import read_faces
from mmcl_lib.age.estimator import AgeEstimator
from mmcl_lib.age.finetuning import FineTuning, fine_tune, split_faces
from mmcl_lib.age.model import AgeModel
from mmcl_lib.age.model_file import write_model
from mmcl_lib.age.network import Reader
from mmcl_lib.datasets import AlignedFaces, aligned_faces, write_csv
from mmcl_lib.experiments import finetuning, protocols
from mmcl_lib.experiments.data import at_most, is_stand_in, shortened
from mmcl_lib.experiments.notebook import Run
from mmcl_lib.experiments.protocols import ADIENCE_BORDERS, overlapping, with_intervals
from mmcl_lib.experiments.published import PHOTOS, published
from mmcl_lib.experiments.starting import Start, lineage, require_earlier_stages, starting_model
from mmcl_lib.faces import read_photo
from mmcl_lib.training.schedule import Schedule, check_settings

NAMES = {"morph2": "MORPH-II", "adience": "Adience", "lap2016": "LAP-2016", "utkface": "UTKFace"}
THROUGH_PREDICT = ("lap2016", "utkface")
ANSWERS = ["predicted", "age_low", "age_high"]


@dataclass(frozen=True)
class Benchmarking:
    start: Start
    tuning: FineTuning
    max_faces: int | None = None  # of each side of a split but the test side, which is never cut
    split_file: str | None = None  # columns path and split; takes the place of the data set's protocol
    degraded_faces: int = 600

    def __post_init__(self) -> None:
        check_settings(self, max_faces=(20, np.inf), degraded_faces=(1, np.inf))


SMOKE = replace(finetuning.SMOKE, schedule=Schedule(0.3, batch_size=8, learning_rate=1e-4), head_views=1)
CPU = FineTuning(Schedule(epochs=2, learning_rate=2e-4), head_views=1)
PAPER_SCHEDULE = replace(
    finetuning.PAPER.schedule,
    optimizer="sgd",  # the paper's, with momentum 0.9, down to `decay`
    learning_rate=0.01,
    linear_scaling=True,
    weight_decay=5e-4,
    decay="steps",  # its factor of 0.1; ours are the steps' places, at a half and three quarters
    epochs=60,  # ours, from here on
    batch_size=256,
    warmup=0.05,
)
PROFILES = {
    "smoke": Benchmarking(Start(), SMOKE, degraded_faces=6),
    "cpu": Benchmarking(Start(), CPU, max_faces=4000),
    "gpu": Benchmarking(finetuning.PROFILES["gpu"].start, finetuning.GPU),
    # The five test crops and the ELM grid are the paper's, as on IMDB-WIKI.
    "paper": Benchmarking(
        finetuning.PROFILES["paper"].start, replace(finetuning.PAPER, schedule=PAPER_SCHEDULE)
    ),
}


@dataclass(frozen=True)
class Benchmark:
    """One data set's results."""

    run: Run[Benchmarking]
    table: pd.DataFrame
    counts: pd.DataFrame  # for each split: its faces, and what became of them
    predictions: pd.DataFrame  # for each split, model and test face
    model: AgeModel  # the last one scored

    @property
    def title(self) -> str:
        part = f", {protocols.PART}" if protocols.PART in self.counts.index else ""
        name = self.table.attrs["name"]
        return NAMES.get(name, name) + (" stand-in" if is_stand_in(self.table) else "") + part

    @cached_property
    def scores(self) -> pd.DataFrame:
        return protocols.summarise(self.predictions, ["split", "model"], self.run.seed)

    @cached_property
    def final(self) -> pd.DataFrame:
        """The predictions of the last protocol, by the fine-tuned model if there is one."""
        last = self.predictions.iloc[-1]
        return self.predictions[
            self.predictions.protocol.eq(last.protocol) & self.predictions.model.eq(last.model)
        ]

    @cached_property
    def groups(self) -> pd.DataFrame:
        return protocols.breakdown(self.final, self.run.seed)

    @cached_property
    def five_folds(self) -> pd.DataFrame | None:
        """None unless every test face of all five folds could be scored."""
        whole = self.predictions.protocol.eq(protocols.FOLDS).all() and not self.counts.seen_before.any()
        return protocols.over_folds(self.predictions) if whole else None

    @cached_property
    def from_photos(self) -> pd.DataFrame:
        """Scores of the largest face that `predict` finds in each test photo, and the share answered."""
        faces = self.predictions.assign(**{name: self.predictions[f"photo_{name}"] for name in ANSWERS})
        scores = protocols.summarise(faces.dropna(subset="predicted"), ["split", "model"], self.run.seed)
        return scores.drop(columns="centre_crops").assign(answered=scores.faces / self.scores.faces)

    @cached_property
    def degraded(self) -> pd.DataFrame:
        """The MAE that each degradation adds through `predict`, on photos answered before and after it."""
        faces = at_most(
            self.final.dropna(subset="photo_predicted"), self.run.settings.degraded_faces, self.run.seed
        )
        photos, rows = [Image.fromarray(read_photo(path)) for path in faces.path], {}
        for name, degrade in DEGRADATIONS.items():
            ages = _through_predict(self.model, [*map(degrade, photos)]).predicted.to_numpy()
            added = ((ages - faces.age).abs() - (faces.photo_predicted - faces.age).abs()).dropna()
            rows[name] = {"faces": len(faces), "answered": len(added) / len(faces)}
            rows[name].update(
                with_intervals(added.to_frame("mae_added"), None, self.run.seed) if len(added) else {}
            )
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("degradation")

    def beside_published(self) -> pd.DataFrame | None:
        """Published figures, then this run's. None for drawn faces, and where nothing is published."""
        if self.table.attrs["name"] not in PHOTOS:
            return None
        theirs = published(self.table.attrs["name"])
        ours = self.scores if self.five_folds is None else pd.concat({protocols.FOLDS: self.five_folds})
        ours = ours[[column for column in ours if column.startswith(tuple(theirs))]]
        ours = ours.rename(index="this run, {}".format, level=0).rename_axis(theirs.index.names)
        return None if is_stand_in(self.table) else pd.concat([theirs, ours])

    def conditions(self) -> str:
        """What a reader must know before quoting a figure."""
        total, cap, part = self.counts.sum(), self.run.settings.max_faces, protocols.PART in self.counts.index
        people = f" of {self.table.person.nunique():,} people" if "person" in self.table else ""
        full = PHOTOS.get(self.table.attrs["name"], 0)
        notes = {
            f"{self.title}: {len(self.table):,} photos{people}.": True,
            f"The full set has {full:,}.": full and not is_stand_in(self.table),
            "**That is too little for the protocol, so this is a rough check and not its result.**": part,
            "The model is scored as given, with no further training.": not total.learned_from,
            f"**Fine-tuning was capped at {cap} training faces** (`max_faces`).": total.over_the_cap,
            f"**{total.seen_before:,} test faces are left out: the model knows them.**": total.seen_before,
            f"{total.unreadable:,} test photos could not be read.": total.unreadable,
            f"The last model's training: {lineage(self.model)}.": True,
            "That takes the place of the paper's ImageNet and IMDB-WIKI stages.": self.run.profile != "paper",
        }
        return " ".join(note for note, applies in notes.items() if applies)

    def against_guessing(self) -> str:
        guess = (self.final.age - self.final.age.median()).abs().mean()
        verdict = "better" if (self.final.predicted - self.final.age).abs().mean() < guess else "no better"
        return f"{self.title}: the best single age for all has an MAE of {guess:.2f}. The model is {verdict}."

    def finish(self, *extras: str) -> None:
        """End the run; with `record` on and real data, store the results and those named in `extras`."""
        results = {name: getattr(self, name) for name in ("counts", "scores", "groups", *extras)}
        results |= {"conditions": self.conditions()}
        self.run.finish(None if is_stand_in(self.table) else results, self.run.name + _suffix(self.run))


def given_model(run: Run[Benchmarking]) -> AgeModel:
    model = starting_model(run, run.settings.start)
    require_earlier_stages(run, model, imdb_wiki=True)
    return model


def run_benchmark(run: Run[Benchmarking], model: AgeModel, table: pd.DataFrame) -> Benchmark:
    """Follow a data set's protocol. Splits, predictions and fine-tuned models go to the run's folder."""
    counts, predictions, last = {}, [], model
    for split in protocols.splits_of(table, run.seed, run.settings.split_file):
        rows, file = table.assign(split=split.sides), split.name.replace(" ", "_") + _suffix(run)
        faces, learning, test, counts[split.name] = _gather(run, model, rows, split.by_person)
        models, uses = {"as given": model} if model.answering or not len(learning) else {}, {"test": test}
        if len(learning) and len(test):
            parts = split_faces(learning, run.seed)
            last = models["fine-tuned"] = fine_tune(model, parts, _tuning(run, table), run.folder, run.seed)
            write_model(last, run.folder / f"{file}.safetensors")
            uses |= parts._asdict()
        used_for = rows.path.map({path: use for use, part in uses.items() for path in part.table.path})
        write_csv(rows[["path", "split"]].assign(used_for=used_for), run.folder / f"{file}.csv")
        for stage, scored in models.items() if len(test) else ():
            answers = _answers(scored, test, faces)
            predictions.append(answers.assign(protocol=split.protocol, split=split.name, model=stage))
    if not predictions:
        raise ValueError(f"{run.model} has learned from every test face or person. Use the model before it.")
    everything = pd.concat(predictions, ignore_index=True)
    write_csv(everything.drop(columns=["digest", "face_rule"]), run.folder / f"predictions{_suffix(run)}.csv")
    return Benchmark(run, table, pd.DataFrame(counts).T.rename_axis("split"), everything, last)


def _gather(
    run: Run[Benchmarking], model: AgeModel, rows: pd.DataFrame, by_person: bool
) -> tuple[pd.DataFrame, AlignedFaces, AlignedFaces, dict[str, int]]:
    """Align what a split needs: all those faces, the ones to learn from, the ones to score, and counts.

    Nothing that the model has seen is scored, and nothing that is tested is learned from.
    """
    supervised = replace(model, history=tuple(stage for stage in model.history if stage["stage"] != "MMCL"))
    familiar, testing = rows.dataset.iloc[0] in supervised.datasets, rows.split.eq("test")
    tuning = rows.split.eq("train").any() and not (familiar and model.answering)
    offered = rows[tuning & ~testing & rows.split.ne("unused")].sample(frac=1, random_state=run.seed)
    chosen = offered.groupby("split").head(run.settings.max_faces or len(rows))
    needed = testing | rows.index.isin(chosen.index)
    if "person" in rows and (by_person or familiar):  # the model may know them from their other photos
        needed |= rows.person.isin(rows.person[testing])
    faces = aligned_faces(rows[needed], model.crop_size)
    table, tests = faces.table, faces.take(faces.table.split == "test")
    test = tests.take(~overlapping(tests.table, table[model.has_seen(table)], by_person))
    learning = faces.take(table.path.isin(chosen.path) & ~overlapping(table, tests.table, by_person))
    counts = {"learned_from": len(learning), "over_the_cap": len(offered) - len(chosen), "tested": len(test)}
    counts |= {"seen_before": len(tests) - len(test), "unreadable": testing.sum() - len(tests)}
    return table, learning, test, counts


def _tuning(run: Run[Benchmarking], table: pd.DataFrame) -> FineTuning:
    """On Adience the head's age groups are the eight intervals, which makes it the eight-way classifier."""
    tuning = run.settings.tuning
    head = replace(tuning.head, group_borders=ADIENCE_BORDERS) if "age_group" in table else tuning.head
    return replace(tuning, schedule=shortened(tuning.schedule, table), head=head)


def _answers(model: AgeModel, test: AlignedFaces, everyone: pd.DataFrame) -> pd.DataFrame:
    """An age for every test face. Where `predict` has found a lone face, the network need not run again."""
    answering, rows = model.trained(), test.table.copy()
    ages, todo = np.full((len(test), len(ANSWERS)), np.nan), np.ones(len(test), bool)
    if rows.dataset[0].endswith(THROUGH_PREDICT):
        photos = _through_predict(model, rows.path.tolist())
        rows = rows.join(photos[ANSWERS].add_prefix("photo_"))
        ages[:], todo = photos[ANSWERS], (photos.predicted.isna() | photos.several).to_numpy()
    if todo.any():
        reading = read_faces(Reader(model.network, model.test_crops), test.take(todo))
        ages[todo] = answering(reading)
    rows[ANSWERS] = ages
    if "age_group" in rows:
        rows["predicted_group"] = np.digitize(rows.predicted, ADIENCE_BORDERS)
        if np.array_equal(answering.head.group_borders, ADIENCE_BORDERS):
            rows["predicted_group"] = answering.head.group_probabilities(reading.features).argmax(axis=1)
    if "person" in rows:
        rows["person_seen"] = rows.person.isin(everyone.person[model.has_seen(everyone)])
    return rows


def _through_predict(model: AgeModel, photos: list[Any]) -> pd.DataFrame:
    """The largest face of each photo, and whether there are others."""
    faces = AgeEstimator(model).predict(photos, progress=True).rename(columns={"age": "predicted"})
    number = faces.face.fillna(0).astype(int)
    return faces.assign(several=number.shift(-1) == 1)[number == 0].reset_index(drop=True)


def _suffix(run: Run) -> str:
    """Keeps the files and records of different models apart. The notebooks' own differ only by folder."""
    path = Path(run.model)
    name = f"{path.resolve().parent.name}_{path.stem}" if path.stem in ("model", "encoder") else path.stem
    return "" if run.model == "default" else f"_{name}"


def _compressed(photo: Image.Image) -> Image.Image:
    photo.save(file := io.BytesIO(), "JPEG", quality=20)
    return Image.open(file).convert("RGB")


DEGRADATIONS = {
    "greyscale": ImageOps.grayscale,
    "48 px": lambda photo: ImageOps.contain(photo, (48, 48)),  # a UTKFace photo is all face
    "JPEG quality 20": _compressed,
}
