"""Datasets, operations and the `Loader`, for training code.

Importing this package imports no framework, and nothing that only publishing needs.
The front ends are `shardmill.loaders.torch`, `.paddle`, `.grain` and `.tensorflow`.
"""

from shardmill.loaders.datasets.base import Dataset
from shardmill.loaders.datasets.binaries import BinaryDataset
from shardmill.loaders.datasets.captions import CLIPDataSource
from shardmill.loaders.datasets.folders import (
    ImageFolderDataSource,
    get_image_extensions,
    open_image_folder,
)
from shardmill.loaders.datasets.mixture import mix
from shardmill.loaders.datasets.published.kinds import open_dataset
from shardmill.loaders.datasets.tfrecords import open_tfrecords
from shardmill.loaders.datasets.wrapper import DatasetWrapper
from shardmill.loaders.encoder.opening import open_encoder
from shardmill.loaders.loader import Loader
from shardmill.loaders.order.shuffle import Blocks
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
    "Blocks",
    "CLIPAlbumentationsTransform",
    "CLIPDataSource",
    "Dataset",
    "DatasetWrapper",
    "ImageFolderDataSource",
    "Loader",
    "OpenCVLoadImageMap",
    "PILoadImageMap",
    "TokenizerMap",
    "create_transforms",
    "get_image_extensions",
    "mix",
    "open_dataset",
    "open_encoder",
    "open_image_folder",
    "open_tfrecords",
]
