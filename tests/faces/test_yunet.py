import hashlib
import os
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import cv2
import numpy as np
import pytest

from mmcl_lib.faces import NoDetector, find_faces, portraits, yunet

REAL_WEIGHTS = Path(os.environ.get("MMCL_DATA", "data"), "models", yunet.WEIGHTS).absolute()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty data root and cache, and a local server in the hub's place. Yields the requests it gets."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            super().do_GET()

        def log_message(self, *_):
            pass

    monkeypatch.setenv("MMCL_DATA", str(tmp_path))
    monkeypatch.setenv("MMCL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setattr(socket, "getfqdn", str)  # the server would look its own name up
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        monkeypatch.setattr(yunet, "URL", f"http://127.0.0.1:{server.server_port}/served")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield requests
        server.shutdown()


@pytest.mark.parametrize("served", [None, "a login page"])
def test_with_no_detector_the_error_says_which_file_to_put_where(hub, tmp_path, monkeypatch, served):
    monkeypatch.setattr(yunet, "find_spec", lambda name: None)
    if served:
        (tmp_path / "served").write_text(served)
    with pytest.raises(NoDetector) as error:
        find_faces(portraits()[0], 32)
    assert yunet.URL in str(error.value) and str(tmp_path / "models" / yunet.WEIGHTS) in str(error.value)


def test_damaged_weights_are_named(hub, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / yunet.WEIGHTS).write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(NoDetector, match="damaged"):
        yunet.detector()


def test_weights_are_downloaded_once(hub, tmp_path, monkeypatch):
    (tmp_path / "served").write_bytes(b"weights")
    monkeypatch.setattr(yunet, "SHA256", hashlib.sha256(b"weights").hexdigest())
    for _ in range(2):
        yunet._choose.cache_clear()
        assert yunet.detector().weights == b"weights"
    assert len(hub) == 1


def test_a_failed_download_falls_back_silently_and_is_not_repeated(hub, capfd):
    pytest.importorskip("yuface")
    for _ in range(2):
        yunet._choose.cache_clear()
        assert len(find_faces(portraits()[0], 32)) == 1
    assert len(hub) == 1 and capfd.readouterr() == ("", "")


@pytest.mark.skipif(not REAL_WEIGHTS.exists(), reason="needs the detector's weights")
@pytest.mark.parametrize("photo", portraits(), ids=lambda path: path.name)
def test_both_sets_of_weights_give_the_same_crop(hub, monkeypatch, photo):
    pytest.importorskip("yuface")
    (fallback,) = find_faces(photo, 64)
    monkeypatch.setenv("MMCL_DATA", str(REAL_WEIGHTS.parents[1]))
    (usual,) = find_faces(photo, 64)
    assert np.corrcoef(fallback.crop.ravel(), usual.crop.ravel())[0, 1] > 0.995


@pytest.mark.parametrize("side", [96, 224, 640], ids=["stride 8", "stride 16", "stride 32"])
@pytest.mark.parametrize("photo", portraits(), ids=lambda path: path.name)
def test_the_offline_network_answers_as_its_makers_own_code_does(hub, photo, side):
    yuface = pytest.importorskip("yuface")
    image = cv2.resize(cv2.imread(str(photo)), (side, side), interpolation=cv2.INTER_AREA)
    scores, boxes, landmarks = yuface.detect(image)
    best = yunet.detector()(image)[0] * ([1] * 14 + [100])
    assert best - 0.5 == pytest.approx([*boxes[0], *landmarks[0], scores[0]], abs=0.51)  # theirs truncates
