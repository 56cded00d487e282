"""The arguments and the model that the trainers' examples share."""

import argparse
from pathlib import Path

import torch
from torch import nn


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("dataset", help="published images with labels, such as photos@1")
    parser.add_argument("--checkpoints", type=Path, required=True, help="resumes from this folder")
    parser.add_argument("--save-every", type=int, help="in steps; by default, after each epoch")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--global-batch", type=int, default=64)
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--devices", type=int, default=1, help="only for Lightning")
    return parser.parse_args()


def small_network(classes: int) -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()),
        *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, classes)),
    )


def newest_checkpoint(folder: Path, last_file: str) -> Path | None:
    """Find the newest `checkpoint-STEP` folder. One without `last_file` was cut off."""
    whole = [path.parent for path in folder.glob(f"checkpoint-*/{last_file}")]
    return max(whole, key=step_of, default=None)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))
