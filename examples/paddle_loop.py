"""A Paddle loop on a published image dataset: python examples/paddle_loop.py DATASET"""

import sys
from typing import Any

import numpy as np
import paddle
from paddle import nn

from shardmill.loaders import create_transforms, open_dataset
from shardmill.loaders.paddle import DataLoader  # In place of paddle.io's.


class Pictures(paddle.io.Dataset):
    def __init__(self, dataset: str) -> None:
        self.data = open_dataset(dataset, split="train")
        self.transforms = create_transforms(32, channels_first=True)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image, label = self.data[index]
        return self.transforms(image=image)["image"], label


def main(dataset: str) -> None:
    paddle.seed(0)
    np.random.seed(0)
    pictures = Pictures(dataset)
    loader = DataLoader(pictures, batch_size=32, shuffle=True, num_workers=2)
    model = nn.Sequential(
        *(nn.Conv2D(3, 16, 3, 2), nn.ReLU(), nn.Conv2D(16, 32, 3, 2), nn.ReLU()),
        *(
            nn.AdaptiveMaxPool2D(1),
            nn.Flatten(),
            nn.Linear(32, pictures.data.metadata["num_classes"]),
        ),
    )
    optimizer = paddle.optimizer.Adam(0.005, parameters=model.parameters())
    for epoch in range(4):
        losses = []
        for images, labels in loader():
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            losses.append(float(loss))
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
