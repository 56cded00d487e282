"""Train with transformers' Trainer. Run it again to resume, on any number of ranks.

torchrun --nproc-per-node 2 examples/transformers_classifier.py DATASET@1 --checkpoints run
"""

from typing import Any

import torch
from classifier import newest_checkpoint, parse_arguments, small_network
from transformers import Trainer, TrainingArguments

from shardmill.loaders import Loader, create_transforms, open_dataset


class Classifier(torch.nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.network = small_network(classes)

    def forward(self, pixel_values: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": torch.nn.functional.cross_entropy(self.network(pixel_values), labels)}


def as_inputs(sample: tuple[Any, int]) -> dict[str, Any]:
    return {"pixel_values": sample[0], "labels": sample[1]}


def main() -> None:
    arguments = parse_arguments(__doc__)
    data = open_dataset(arguments.dataset, split="train")

    class LoaderTrainer(Trainer):
        def get_train_dataloader(self) -> Loader:
            return Loader(
                self.train_dataset,
                batch_size=arguments.global_batch // self.args.world_size,
                shuffle=True,
                operations=[create_transforms(arguments.size, channels_first=True), as_inputs],
                tensors="torch",
            )

    settings = TrainingArguments(
        output_dir=arguments.checkpoints,
        num_train_epochs=arguments.epochs,
        learning_rate=0.01,
        save_strategy="steps" if arguments.save_every else "epoch",
        save_steps=arguments.save_every,
        use_cpu=not torch.accelerator.is_available(),
    )
    trainer = LoaderTrainer(Classifier(data.metadata["num_classes"]), settings, train_dataset=data)
    trainer.train(newest_checkpoint(arguments.checkpoints, "trainer_state.json"))


if __name__ == "__main__":
    main()
