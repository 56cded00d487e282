"""A classifier on any number of ranks, which resumes exactly on any other number.

torchrun --nproc-per-node 2 examples/torch_classifier.py DATASET@1 --checkpoint run.pt
"""

import argparse
import json
import os
from pathlib import Path

import torch
from torch import distributed, nn

from shardmill.loaders import Loader, create_transforms, open_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--checkpoint", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--global-batch", type=int, default=64)
    parser.add_argument("--size", type=int, default=32)
    arguments = parser.parse_args()

    distributed.init_process_group("gloo")
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    data = open_dataset(arguments.dataset, split="train")
    loader = Loader(
        data,
        batch_size=arguments.global_batch // ranks,
        shuffle=True,
        operations=[create_transforms(arguments.size, channels_first=True)],
        last_batch="drop",
    )

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()),
        *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, data.metadata["num_classes"])),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    step = 0
    if arguments.checkpoint.exists():
        saved = torch.load(arguments.checkpoint)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    parallel = nn.parallel.DistributedDataParallel(model)

    while loader.epoch < arguments.epochs:
        for images, labels in loader:
            logits = parallel(torch.from_numpy(images))
            loss = nn.functional.cross_entropy(logits, torch.from_numpy(labels))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

            samples = loader.indices(step % len(loader)).tolist()
            line = {"step": step, "rank": rank, "loss": loss.item(), "samples": samples}
            print(json.dumps(line) + "\n", end="", flush=True)
            step += 1
            distributed.barrier()
            if rank == 0:  # The loader's state is the same on every rank.
                saved = {name: part.state_dict() for name, part in parts.items()}
                torch.save({**saved, "step": step}, f"{arguments.checkpoint}.new")
                os.replace(f"{arguments.checkpoint}.new", arguments.checkpoint)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
