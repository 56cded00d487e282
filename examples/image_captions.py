"""Image-caption batches from an `image_path,txt` CSV: python examples/image_captions.py CSV"""

import sys

import numpy as np

from shardmill.loaders import (
    CLIPAlbumentationsTransform,
    CLIPDataSource,
    OpenCVLoadImageMap,
    TokenizerMap,
    create_transforms,
)
from shardmill.loaders.grain import Batch, DataLoader, IndexSampler, NoSharding


def byte_tokenizer(texts: list[str], context_length: int) -> np.ndarray:
    """Shaped like open_clip's. A Hugging Face tokenizer goes in the same place."""
    rows = [text.encode()[:context_length].ljust(context_length, b"\0") for text in texts]
    return np.array([list(row) for row in rows], np.int64)


def main(csv_file: str) -> None:
    source = CLIPDataSource(csv_file)
    loader = DataLoader(
        data_source=source,
        sampler=IndexSampler(len(source), NoSharding(), shuffle=True, num_epochs=1, seed=0),
        operations=[
            OpenCVLoadImageMap(),
            CLIPAlbumentationsTransform(create_transforms(224, recipe="imagenet")),
            TokenizerMap(byte_tokenizer, context_length=77),
            Batch(4),
        ],
    )
    for images, tokens in loader:
        print(f"images {images.shape}, tokens {tokens.shape}")


if __name__ == "__main__":
    main(sys.argv[1])
