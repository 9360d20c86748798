"""The age estimator that users hold."""

from typing import Self

import numpy as np
import pandas as pd
import torch

from mmcl_lib.age import prediction
from mmcl_lib.age.adapting import FitReport, adapt
from mmcl_lib.age.batching import read_faces
from mmcl_lib.age.labels import labelled, learnable
from mmcl_lib.age.metrics import face_scores
from mmcl_lib.age.model import AgeModel
from mmcl_lib.age.model_file import read_model, write_model
from mmcl_lib.age.network import Reader, fixed_views
from mmcl_lib.datasets import AlignedFaces, aligned_faces
from mmcl_lib.files import StrPath, cache_root
from mmcl_lib.graph import GraphEncoder

FEWEST_FOR_FULL = 100  # a tenth of them set the ranges, and a 90% range cannot rest on fewer than nine


class AgeEstimator:
    """Estimates the age of each face in a photo, with a 90% range. An estimate is no proof of age."""

    report_: FitReport

    def __init__(self, model: AgeModel) -> None:
        self._use(model)

    @classmethod
    def load(cls, model: StrPath = "default") -> Self:
        """A shipped model by its name, "default" or "accurate", or a saved one by its path."""
        return cls(read_model(model))

    def save(self, path: StrPath) -> None:
        """Write one safetensors file. If that fails, a file already at `path` stays whole."""
        write_model(self.model, path)

    def predict(self, photos: prediction.Photos, progress: bool = False) -> pd.DataFrame:
        """One row for each face in a folder, a file, a PIL image, an RGB array, or a list of them.

        The columns are photo, face (from 0, largest first), x, y, width, height, age, age_low, age_high
        and status. A row whose status is "no face", "too small" or "unreadable: <cause>" has no age.
        """
        return prediction.predict(photos, self._reader, self.model.trained(), self.crop_size, progress)

    def predict_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """The labelled rows that give a face, with `predicted`, `age_low`, `age_high` and `seen`."""
        faces = aligned_faces(labelled(table), self.crop_size)
        predicted, low, high = self.model.trained()(read_faces(self._reader, faces)).T
        seen = self.model.has_seen(faces.table)
        return faces.table.assign(predicted=predicted, age_low=low, age_high=high, seen=seen)

    def evaluate(self, table: pd.DataFrame, include_seen: bool = False) -> pd.Series:
        """mae, cs5, coverage, range_width and, given `age_std`, epsilon_error; then counts of rows.

        Faces that the model learned from would flatter it, so they are counted as `seen` and left out.
        """
        faces = aligned_faces(labelled(table), self.crop_size)
        scored = include_seen | ~self.model.has_seen(faces.table)
        if not scored.any():
            raise ValueError("The model learned from all of these faces. Use others, or include_seen=True.")
        scores = face_scores(self.predict_table(faces.table[scored])).mean()
        counts = {"faces": scored.sum(), "seen": (~scored).sum(), "skipped": len(table) - len(faces)}
        return pd.Series({**scores, **counts})

    def fit(self, table: pd.DataFrame, full: bool = False, seed: int = 0) -> Self:
        """Adapt to a table's faces, unless that does worse on held-out people; `report_` says which.

        By default this learns a correction to the head and new ranges, in seconds. `full` trains the
        whole network too, which wants a thousand faces or more. Rows whose `split` is "test" are not used.
        """
        faces = aligned_faces(learnable(table), self.crop_size)
        if faces.dropped:
            print(f"Rows that gave no face: {faces.dropped}.")
        model, self.report_ = self._fine_tune(faces, seed) if full else adapt(self.model, faces, seed)
        print(self.report_)
        self._use(model)
        return self

    @property
    def encoder(self) -> GraphEncoder:
        return self.model.network.encoder

    @property
    def crop_size(self) -> int:
        """The size to ask of `find_faces`."""
        return self.model.crop_size

    def view(self, crops: np.ndarray) -> torch.Tensor:
        """What the network sees of aligned crops: (faces, 3, size, size) in 0..1."""
        return fixed_views(torch.tensor(np.asarray(crops)), self.encoder.architecture.image_size)[0]

    def _use(self, model: AgeModel) -> None:
        self.model, self._reader = model, Reader(model.network, model.test_crops)

    def _fine_tune(self, faces: AlignedFaces, seed: int) -> tuple[AgeModel, FitReport]:
        from mmcl_lib.age import finetuning  # here, because a prediction should not wait for accelerate

        if len(faces) < FEWEST_FOR_FULL:
            raise ValueError(f"A full fit needs {FEWEST_FOR_FULL} faces, not {len(faces)}. Use full=False.")
        parts = finetuning.split_faces(faces, seed)
        judges = parts.calibrate.table  # they set only the ranges, so they can still judge the ages
        before = self.evaluate(judges, include_seen=True).mae
        settings = finetuning.FineTuning(test_crops=self.model.test_crops)
        model = finetuning.fine_tune(self.model, parts, settings, cache_root() / "runs", seed)
        after = AgeEstimator(model).evaluate(judges, include_seen=True).mae
        report = FitReport(len(judges), before, after, int(self.model.has_seen(judges).sum()))
        return model if report.improved else self.model, report
