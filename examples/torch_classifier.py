"""Train with plain DDP and distributed checkpoints. Run it again to resume, on any number of ranks.

torchrun --nproc-per-node 2 examples/torch_classifier.py DATASET@1 --checkpoints run
"""

import torch
import torch.distributed.checkpoint as dcp
from classifier import newest_checkpoint, parse_arguments, small_network, step_of
from torch import distributed
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from shardmill.loaders import Loader, create_transforms, open_dataset


def main() -> None:
    arguments = parse_arguments(__doc__)
    data = open_dataset(arguments.dataset, split="train")
    loader = Loader(
        data,
        batch_size=arguments.global_batch // distributed.get_world_size(),
        shuffle=True,
        operations=[create_transforms(arguments.size, channels_first=True)],
        tensors="torch",
    )
    model = torch.nn.parallel.DistributedDataParallel(small_network(data.metadata["num_classes"]))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

    def state() -> dict[str, object]:
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "loader": loader}

    step = 0
    if checkpoint := newest_checkpoint(arguments.checkpoints, ".metadata"):
        dcp.load(saved := state(), checkpoint_id=checkpoint)  # This also resumes the loader.
        set_state_dict(
            model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
        )
        step = step_of(checkpoint)

    while loader.epoch < arguments.epochs:
        for images, labels in loader:
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if distributed.get_rank() == 0:
                print(f"step {step}, loss {loss.item():.3f}")
            if arguments.save_every and step % arguments.save_every == 0:
                dcp.save(state(), checkpoint_id=arguments.checkpoints / f"checkpoint-{step}")
        if not arguments.save_every:
            dcp.save(state(), checkpoint_id=arguments.checkpoints / f"checkpoint-{step}")


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    main()
    distributed.destroy_process_group()  # gloo can deadlock if the model outlives the group.
