"""What trainers import. It pulls in no framework, and nothing that only publishing needs."""

from shardmill.loaders.loader import Loader
from shardmill.loaders.published import open_dataset

__all__ = ["Loader", "open_dataset"]
