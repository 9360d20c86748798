"""From a photo file to upright RGB, to boxes and landmarks, to aligned crops."""

from mmcl_lib.faces.finding import CROP_RULE, MIN_FACE_WIDTH, Face, centre_crop, find_faces
from mmcl_lib.faces.folders import list_photos, map_photos, portraits
from mmcl_lib.faces.pixels import UnreadablePhoto
from mmcl_lib.faces.reading import MAX_PIXELS, PhotoSource, read_photo
from mmcl_lib.faces.yunet import NoDetector

__all__ = [
    "CROP_RULE",
    "MAX_PIXELS",
    "MIN_FACE_WIDTH",
    "Face",
    "NoDetector",
    "PhotoSource",
    "UnreadablePhoto",
    "centre_crop",
    "find_faces",
    "list_photos",
    "map_photos",
    "portraits",
    "read_photo",
]
