"""Train with Lightning. Run it again to resume, on any number of devices.

python examples/lightning_classifier.py DATASET@1 --checkpoints run --devices 2
"""

import lightning
import torch
from classifier import parse_arguments, small_network
from lightning.pytorch.callbacks import ModelCheckpoint

from shardmill.loaders import Loader, create_transforms, open_dataset


class Classifier(lightning.LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.network = small_network(classes)

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        loss = torch.nn.functional.cross_entropy(self.network(images), labels)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.02, momentum=0.9)


def main() -> None:
    arguments = parse_arguments(__doc__)
    data = open_dataset(arguments.dataset, split="train")
    loader = Loader(
        data,
        batch_size=arguments.global_batch // arguments.devices,
        shuffle=True,
        operations=[create_transforms(arguments.size, channels_first=True)],
        tensors="torch",
    )
    saving = ModelCheckpoint(
        arguments.checkpoints, every_n_train_steps=arguments.save_every, save_last=True
    )
    trainer = lightning.Trainer(
        devices=arguments.devices, max_epochs=arguments.epochs, callbacks=[saving], logger=False
    )
    trainer.fit(Classifier(data.metadata["num_classes"]), loader, ckpt_path="last")


if __name__ == "__main__":
    main()
