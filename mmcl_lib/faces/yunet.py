"""The face detector: YuNet (Wu, Peng and Yu 2023), run by OpenCV."""

import hashlib
import os
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmcl_lib.files import cache_root, data_root

WEIGHTS = "face_detection_yunet_2023mar.onnx"
URL = f"https://huggingface.co/opencv/face_detection_yunet/resolve/main/{WEIGHTS}"
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
MIN_SCORE = 0.15

_setting_up = threading.Lock()


class NoDetector(RuntimeError):
    """The face detector's weights cannot be had. The message says which file to put where."""


class Detector:
    """From BGR, whose sides are multiples of 32, to a row for each face. Rows may overlap.

    A row is x, y, width, height; x and y of the eyes, the nose and the corners of the mouth; the score.
    """

    def __init__(self, weights: bytes) -> None:
        self.weights = weights
        self._this_thread = threading.local()  # a network must not be shared between threads

    def __call__(self, image: np.ndarray) -> np.ndarray:
        if not hasattr(self._this_thread, "network"):
            self._this_thread.network = self._new_network()
        self._this_thread.network.setInputSize((image.shape[1], image.shape[0]))
        rows = self._this_thread.network.detect(image)[1]
        return np.empty((0, 15)) if rows is None else rows.astype(float)

    def _new_network(self) -> cv2.FaceDetectorYN:
        with _setting_up:
            logging: Any = getattr(cv2.utils, "logging", cv2)  # it moved within OpenCV 4
            level = logging.getLogLevel()
            logging.setLogLevel(2)  # errors only: OpenCV 5 warns about a target that we do not set
            model, config = np.frombuffer(self.weights, np.uint8), np.empty(0, np.uint8)
            network = cv2.FaceDetectorYN.create("onnx", model, config, (32, 32), MIN_SCORE, 1.0)
            logging.setLogLevel(level)
        return network


def detector() -> Detector:
    """YuNet with the data root's weights, or else downloaded ones, or else those inside `yuface`."""
    with _setting_up:
        return _choose(data_root().absolute() / "models" / WEIGHTS, cache_root() / "models" / WEIGHTS)


@cache
def _choose(own: Path, downloaded: Path) -> Detector:
    advice = f"Download {URL} and save it as {own}."
    if own.exists() and not _is_whole(own):
        raise NoDetector(f"The face detector's weights are damaged. {advice}")
    if own.exists():
        return Detector(own.read_bytes())
    has_yuface = sys.platform in ("linux", "win32") and all(map(find_spec, ["yuface", "onnx"]))
    if _is_whole(downloaded) or _download(downloaded, patient=not has_yuface):
        return Detector(downloaded.read_bytes())
    if has_yuface:
        from mmcl_lib.faces.offline import as_onnx

        return Detector(as_onnx())
    raise NoDetector(f"The face detector's weights are missing and could not be fetched. {advice}")


def _is_whole(weights: Path) -> bool:
    return weights.is_file() and hashlib.sha256(weights.read_bytes()).hexdigest() == SHA256


def _download(path: Path, patient: bool) -> bool:
    """Fetch the weights. When we can do without them, wait a second at most, and only once a day."""
    tried = path.with_suffix(".tried")
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        return False
    if not patient and tried.exists() and time.time() - tried.stat().st_mtime < 24 * 3600:
        return False
    import pooch

    with suppress(OSError, ValueError):  # no network or no cache folder; a wrong checksum
        path.parent.mkdir(parents=True, exist_ok=True)
        tried.touch()
        cache = pooch.create(path.parent, "", registry={path.name: SHA256}, urls={path.name: URL})
        log, level = pooch.get_logger(), pooch.get_logger().level
        log.setLevel("WARNING")
        try:
            cache.fetch(path.name, downloader=pooch.HTTPDownloader(timeout=30 if patient else 1))
        finally:
            log.setLevel(level)
    return _is_whole(path)
