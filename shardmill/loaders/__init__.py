"""What trainers import. It pulls in no framework, and nothing that only publishing needs.

The front ends are `shardmill.loaders.torch`, `.paddle`, `.grain` and `.tensorflow`.
"""

from shardmill.loaders.datasets.binaries import BinaryDataset
from shardmill.loaders.datasets.captions import CLIPDataSource
from shardmill.loaders.datasets.folders import (
    ImageFolderDataSource,
    get_image_extensions,
    open_image_folder,
)
from shardmill.loaders.datasets.mixture import mix
from shardmill.loaders.datasets.published import open_dataset
from shardmill.loaders.datasets.tfrecords import open_tfrecords
from shardmill.loaders.loader import Loader
from shardmill.loaders.transforms.adapters import (
    AlbumentationsTransform,
    CLIPAlbumentationsTransform,
    TokenizerMap,
)
from shardmill.loaders.transforms.loading import OpenCVLoadImageMap, PILoadImageMap
from shardmill.loaders.transforms.recipes import create_transforms

__all__ = [
    "AlbumentationsTransform",
    "BinaryDataset",
    "CLIPAlbumentationsTransform",
    "CLIPDataSource",
    "ImageFolderDataSource",
    "Loader",
    "OpenCVLoadImageMap",
    "PILoadImageMap",
    "TokenizerMap",
    "create_transforms",
    "get_image_extensions",
    "mix",
    "open_dataset",
    "open_image_folder",
    "open_tfrecords",
]
