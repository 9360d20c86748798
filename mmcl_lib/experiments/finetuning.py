"""The supervised stage, as notebook 03 runs it."""

from dataclasses import dataclass, replace

import pandas as pd

from mmcl_lib.age.averaging import averaged, check_earlier
from mmcl_lib.age.estimator import AgeEstimator
from mmcl_lib.age.finetuning import FineTuning, Parts, split_faces, train_network
from mmcl_lib.age.labels import learnable, sides
from mmcl_lib.age.model import AgeModel
from mmcl_lib.age.model_file import locate, read_model
from mmcl_lib.age.objective import Supervision
from mmcl_lib.datasets import aligned_faces, load_dataset
from mmcl_lib.elm.search import HeadSettings
from mmcl_lib.experiments.data import at_most, obtain, shortened
from mmcl_lib.experiments.notebook import Run
from mmcl_lib.experiments.starting import Start
from mmcl_lib.training.augmentation import Augmentation
from mmcl_lib.training.schedule import Schedule

SMOKE = FineTuning(
    Schedule(epochs=3, batch_size=16, learning_rate=2e-3),
    head=HeadSettings(widths=(20, 40, 60), lambdas=(0.01, 1, 100), hidden_layers=(32,)),
)
GPU = FineTuning(
    Schedule(epochs=40, batch_size=256, pass_size=128, workers=4), head=HeadSettings(), test_crops="mirror"
)
PAPER = FineTuning(
    Schedule(
        learning_rate=1.5e-3,  # the paper's, for IMDB-WIKI, down to `weight_decay`
        linear_scaling=True,
        weight_decay=0.01,
        epochs=100,  # ours, from here on
        batch_size=256,
        pass_size=64,
        workers=8,
        checkpoint_minutes=15,
    ),
    Supervision(Augmentation(), dropout=0.1),  # the paper's 224 px of 256; our mirroring and rate of dropout
    HeadSettings(),  # the paper's grid
    test_crops="five",  # the paper's
)


@dataclass(frozen=True)
class Supervised:
    start: Start
    tuning: FineTuning
    datasets: tuple[str, ...] = ("utkface",)  # `labels` takes their place
    max_faces: int | None = None  # of a data set's training split
    teacher: str | None = None  # a model whose opinions join the labels
    average_with: tuple[str, ...] = ()  # earlier steps of this network, to average the trained weights with
    full: bool = False  # with `labels`: train the whole network, not just a correction to its head


PROFILES = {
    "smoke": Supervised(Start("mmcl_vig_tiny"), SMOKE, ("lap2016",)),
    "cpu": Supervised(Start(), FineTuning(Schedule(epochs=2)), max_faces=4000),
    "gpu": Supervised(Start("mmcl_resnet50", drop_path=0.1), GPU, full=True),
    "paper": Supervised(Start("mmcl_vig_s", drop_path=0.1), PAPER, ("imdb_wiki",), full=True),
}


def is_quick(run: Run[Supervised], model: AgeModel) -> bool:
    """Whether the run only corrects the model's head for the user's labels."""
    quick = bool(run.labels and model.answering and not run.settings.full)
    if quick and (run.settings.teacher or run.settings.average_with):
        raise ValueError("teacher and average_with act only when the network is trained. Set full to true.")
    return quick


def load_table(run: Run[Supervised]) -> pd.DataFrame:
    """The user's labels or the data sets, without their test faces."""
    for name in filter(None, [run.settings.teacher, *run.settings.average_with]):
        locate(name)  # a wrong name should not wait for the faces to be aligned
    tables = (
        [load_dataset(run.labels)] if run.labels else [obtain(name, run) for name in run.settings.datasets]
    )
    for table in tables:
        notes = {**table.attrs["dropped"], "no age": table.attrs["unlabelled"]}
        left = ", ".join(f"{count:,} {reason}" for reason, count in notes.items() if count) or "none"
        print(f"{table.dataset.iloc[0]}: {table.age.count():,} labelled photos. Left out: {left}.")
    table = learnable(pd.concat(tables, ignore_index=True))
    training = sides(table) == "train"
    cap = None if run.labels else run.settings.max_faces
    return pd.concat([at_most(table[training], cap, run.seed), table[~training]])


def load_parts(run: Run[Supervised], table: pd.DataFrame, size: int) -> Parts:
    faces = aligned_faces(table, size)
    parts = split_faces(faces, run.seed)
    counts = ", ".join(f"{len(part):,} to {name}" for name, part in parts._asdict().items())
    print(f"Faces: {counts}." + (f" No usable face: {faces.dropped}." if faces.dropped else ""))
    return parts


def supervise(run: Run[Supervised], model: AgeModel, parts: Parts) -> tuple[AgeModel, pd.DataFrame]:
    tuning = run.settings.tuning
    tuning = replace(tuning, schedule=shortened(tuning.schedule, parts.train.table))
    teacher = read_model(run.settings.teacher) if run.settings.teacher else None
    others = [read_model(name) for name in run.settings.average_with]
    check_earlier(model, others)  # before the training, not after it
    model, history = train_network(model, parts.train, tuning, run.folder, run.seed, teacher)
    return averaged(model, others) if others else model, history


def compare(models: dict[str, AgeModel], parts: Parts) -> pd.DataFrame:
    """Each model's scores on the calibration faces, which played no part in the ages, by data set."""
    estimators = {name: AgeEstimator(model) for name, model in models.items() if model.answering}
    scores = {
        (dataset, name): estimator.evaluate(faces, include_seen=True)
        for dataset, faces in parts.calibrate.table.groupby("dataset")
        for name, estimator in estimators.items()
    }
    return pd.DataFrame(scores).T.rename_axis(["faces of", "model"])[["mae", "cs5", "range_width"]]
