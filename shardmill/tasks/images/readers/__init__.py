"""The readers of images. To add a format, write its module and list its reader here."""

from shardmill.tasks.images.readers import archives, csv, folders, metadata, parquet
from shardmill.tasks.images.readers.base import ImageReader

READERS: tuple[ImageReader, ...] = (
    parquet.ImageParquet(),
    csv.ImageCsv(),
    folders.ClassFolders(),
    metadata.MetadataFolders(),
    archives.Archives(),
)
