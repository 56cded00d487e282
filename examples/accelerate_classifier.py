"""Train with Accelerate. Run it again to resume, on any number of ranks.

torchrun --nproc-per-node 2 examples/accelerate_classifier.py DATASET@1 --checkpoints run
"""

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from classifier import newest_checkpoint, parse_arguments, small_network, step_of

from shardmill.loaders import Loader, create_transforms, open_dataset


def main() -> None:
    arguments = parse_arguments(__doc__)
    accelerator = Accelerator(cpu=not torch.accelerator.is_available())
    data = open_dataset(arguments.dataset, split="train")
    loader = Loader(
        data,
        batch_size=arguments.global_batch // accelerator.num_processes,
        shuffle=True,
        operations=[create_transforms(arguments.size, channels_first=True)],
        tensors="torch",
    )
    model = small_network(data.metadata["num_classes"])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    model, optimizer = accelerator.prepare(model, optimizer)
    accelerator.register_for_checkpointing(loader)

    step = 0
    if checkpoint := newest_checkpoint(arguments.checkpoints, "custom_checkpoint_0.pkl"):
        accelerator.load_state(checkpoint)
        step = step_of(checkpoint)

    while loader.epoch < arguments.epochs:
        for batch in loader:
            images, labels = send_to_device(batch, accelerator.device)
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            accelerator.backward(loss)
            optimizer.step()
            step += 1
            accelerator.print(f"step {step}, loss {loss.item():.3f}")
            if arguments.save_every and step % arguments.save_every == 0:
                accelerator.save_state(arguments.checkpoints / f"checkpoint-{step}")
        if not arguments.save_every:
            accelerator.save_state(arguments.checkpoints / f"checkpoint-{step}")
    # On CPUs, gloo can deadlock if the model outlives the process group.
    model, optimizer = accelerator.free_memory(model, optimizer)
    accelerator.end_training()


if __name__ == "__main__":
    main()
