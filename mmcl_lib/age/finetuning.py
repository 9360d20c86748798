"""The age stage (the paper's Sections 3.4 and 4.3): train the network, fit ML-IELM, calibrate the ranges."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import torch

from mmcl_lib.age.batching import read_faces
from mmcl_lib.age.correction import no_correction
from mmcl_lib.age.labels import sides
from mmcl_lib.age.model import AgeModel, Answering
from mmcl_lib.age.model_file import load_weights, stored_weights
from mmcl_lib.age.network import AgeNetwork, Reader, Reading, TestCrops
from mmcl_lib.age.objective import AgeObjective, Supervision
from mmcl_lib.age.ranges import calibrate_each
from mmcl_lib.age.teaching import traits_of
from mmcl_lib.age.tokens import TokenObjective, Tokens, read_tokens, stored_tokens
from mmcl_lib.datasets import AlignedFaces, aligned_faces, hold_out
from mmcl_lib.elm.search import HeadSettings, fit_age_head
from mmcl_lib.graph.stems import ClipStem
from mmcl_lib.training.loop import train
from mmcl_lib.training.schedule import Schedule, check_settings

HEAD_STAGE = "ML-IELM and ranges"  # in a model's history; each such stage replaces the last


@dataclass(frozen=True)
class FineTuning:
    schedule: Schedule = field(default_factory=lambda: Schedule(epochs=3, learning_rate=2e-4))
    supervision: Supervision = field(default_factory=Supervision)
    head: HeadSettings = field(default_factory=lambda: HeadSettings(widths=(600, 1200, 1800)))
    head_only: bool = False  # leave the network as it is, and fit only ML-IELM and the ranges
    head_views: int = 2  # augmented views of each training face that ML-IELM is fitted on
    head_target: Literal["labels", "network"] = "labels"  # network: its own age, the mean over those views
    test_crops: TestCrops = "centre"
    stored_views: int = 0  # for a frozen stem: learn from this many fixed views of a face, not from new ones
    live_teacher: bool = True  # False: it judges each face once, and its age is mixed into the label

    def __post_init__(self) -> None:
        check_settings(self, head_views=(1, np.inf), stored_views=(0, np.inf))
        if self.stored_views and (self.supervision.steadiness or self.supervision.adapt_stem):
            raise ValueError("steadiness and adapt_stem need new views at every step. Set stored_views to 0.")

    def tokens(self, network: AgeNetwork, faces: AlignedFaces) -> Tokens:
        """The stored views. A network that will be shown the wide view learns from it too."""
        augmentation, wide = self.supervision.augmentation, self.test_crops == "wide"
        return stored_tokens(network, faces, self.stored_views, augmentation, wide)


class Parts(NamedTuple):
    train: AlignedFaces
    tune: AlignedFaces  # chooses λ, L and the routing
    calibrate: AlignedFaces  # sets the ranges


def split_faces(faces: AlignedFaces, seed: int) -> Parts:
    """Keep to the table's `split`, and hold out whole people for what it lacks. Test faces go nowhere."""
    table = faces.table
    side = sides(table).to_numpy(copy=True)
    side[table.age.isna()] = "unlabelled"
    if "train" not in side:
        raise ValueError('No labelled face has the split "train". Mark some so, or remove the split column.')
    if not np.isin(side, ["valid", "tune", "calibrate"]).any():
        rows = np.flatnonzero(side == "train")
        side[rows[hold_out(table.iloc[rows], min(0.2, 4000 / max(len(rows), 1)), seed)]] = "valid"
    for given in (["valid"], ["tune", "calibrate"]):
        rows = np.flatnonzero(np.isin(side, given))
        if len(set(side[rows])) == 1:  # one kind of held-out face has to serve both purposes
            side[rows] = np.where(hold_out(table.iloc[rows], 0.5, seed), "tune", "calibrate")
    return Parts(*(faces.take(side == name) for name in Parts._fields))


def fine_tune(model: AgeModel, parts: Parts, settings: FineTuning, folder: Path, seed: int) -> AgeModel:
    """Both steps, for callers that have no use for the loss curve and the grid."""
    model, _ = train_network(model, parts.train, settings, folder, seed)
    return fit_head(model, parts, settings, seed)[0]


def train_network(
    model: AgeModel,
    faces: AlignedFaces,
    settings: FineTuning,
    folder: Path,
    seed: int,
    teacher: AgeModel | None = None,
) -> tuple[AgeModel, pd.DataFrame]:
    """A copy of the model with a trained network and no head yet, and the loss at each step."""
    if settings.head_only and teacher:
        raise ValueError("head_only leaves the network as it is, so nothing can be taught. Drop the teacher.")
    if settings.supervision.imitation and not teacher:
        raise ValueError("imitation needs a teacher. Set teacher, or imitation to 0.")
    network, history = deepcopy(model.network), pd.DataFrame()
    if not settings.head_only:
        history = _train(network, faces, settings, folder, seed, teacher)
    load_weights(network, stored_weights(network))  # round now, so that the head fits the weights as saved
    model = replace(model, network=network, test_crops=settings.test_crops, answering=None)
    if settings.head_only:
        return model, history
    if teacher is None:
        return model.having_seen("fine-tuning", faces.table), history
    model = replace(model, seen=np.union1d(model.seen, teacher.seen))
    stage = f"fine-tuning, taught by a model that saw {', '.join(sorted(teacher.datasets))}"
    return model.having_seen(stage, faces.table), history


def _train(
    network: AgeNetwork,
    faces: AlignedFaces,
    settings: FineTuning,
    folder: Path,
    seed: int,
    teacher: AgeModel | None,
) -> pd.DataFrame:
    how, views, ages = settings.supervision, settings.stored_views, faces.table.age.to_numpy(float)
    live = deepcopy(teacher.network) if teacher and settings.live_teacher and not views else None
    to_traits = None
    if teacher and live and how.imitation:
        sample = faces.take(slice(None, None, 1 + len(faces) // 4000))
        to_traits = traits_of(opinions(teacher, sample).features)
    elif teacher and not live:
        opinion = opinions(teacher, faces)
        ages = ages + how.teaching * (opinion.median - ages)
        if how.imitation:
            ages = np.column_stack([ages, traits_of(opinion.features)(torch.from_numpy(opinion.features))])
    if views:
        tokens, ages = settings.tokens(network, faces), np.concatenate([ages] * views)
        return train(TokenObjective(network, how), tokens, settings.schedule, folder, seed, ages)
    return train(AgeObjective(network, how, live, to_traits), faces, settings.schedule, folder, seed, ages)


def opinions(teacher: AgeModel, faces: AlignedFaces) -> Reading:
    """What the teacher's network makes of each face's centre view. A frozen stem's work is kept."""
    faces, reader = aligned_faces(faces.table, teacher.crop_size), Reader(teacher.network)
    if isinstance(teacher.network.encoder.stem, ClipStem):
        return read_tokens(reader, stored_tokens(teacher.network, faces, 1, None))
    return read_faces(reader, faces)


def fit_head(model: AgeModel, parts: Parts, settings: FineTuning, seed: int) -> tuple[AgeModel, pd.DataFrame]:
    """The model with ML-IELM and ranges, and the tuning MAE of each cell of the grid.

    The grid's `attrs["softmax"]` is that of the network's own head, which ML-IELM has to beat.
    """
    reader, augmentation = Reader(model.network, model.test_crops), settings.supervision.augmentation
    count = settings.stored_views or settings.head_views
    # The network knows its training photos too well; augmented views behave more like new faces.
    if settings.stored_views:
        views = read_tokens(reader, settings.tokens(model.network, parts.train))
    else:
        views = Reading.join(
            read_faces(reader, parts.train, augmentation, seed * count + n) for n in range(count)
        )
    ages, tune_ages, calibration_ages = (part.table.age.to_numpy(float) for part in parts)
    if settings.head_target == "network":  # so that the head is as steady as the network has learned to be
        ages = views.median.reshape(count, -1).mean(axis=0).clip(min=0)
    tuning, calibration = read_faces(reader, parts.tune), read_faces(reader, parts.calibrate)
    head, grid = fit_age_head(
        views.features, np.tile(ages, count), tuning.features, tune_ages, settings.head, seed
    )
    grid.attrs["softmax"] = float(np.abs(tuning.median - tune_ages).mean())
    sources = parts.calibrate.table.get("dataset", pd.Series("", parts.calibrate.table.index)).to_numpy(str)
    reach = calibrate_each(calibration_ages, head.predict(calibration.features), calibration.spread, sources)
    answering = Answering(head, no_correction(views.features.shape[1]), reach, head.age_limits)
    # Unless the network was left alone, its own stage lists the training faces.
    unlisted = parts if settings.head_only else parts[1:]
    faces = pd.concat([part.table for part in unlisted])
    return replace(model, answering=answering).having_seen(HEAD_STAGE, faces), grid
