"""Importing torchvision and timm from their own folder. The Makefile says why they are apart."""

import sys
from pathlib import Path

LIBRARIES = Path(sys.prefix, "vision")


def import_torchvision():
    import torch

    sys.path.append(str(LIBRARIES))
    try:
        import torchvision
    except RuntimeError:
        # Its compiled part needs another build of torch. The transforms do not use that part.
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
        for name in [name for name in sys.modules if name.startswith("torchvision")]:
            del sys.modules[name]
        import torchvision  # noqa: F401
