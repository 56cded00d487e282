"""Images in zips and tars: as class folders, with a list of them, or as WebDataset."""

from shardmill.tasks.images.readers.archives.reader import Archives

__all__ = ["Archives"]
