"""Train on any published click log, knowing only its metadata, and then score raw rows.

python examples/score_clicks.py DATASET ROWS.csv|ROWS.parquet
"""

import sys
import tempfile
from typing import Any

import pandas as pd
import torch
from torch import nn

from shardmill.loaders import Loader, open_dataset, open_encoder

WIDTH = 8


class ClickModel(nn.Module):
    def __init__(self, columns: list[dict[str, Any]]) -> None:
        super().__init__()
        self.keys = [column for column in columns if column["role"] == "categorical"]
        sizes = {column["vocabulary"]: column["vocab_size"] for column in self.keys}
        self.names = list(sizes)  # Columns that share a vocabulary share a table.
        # Id 0 is an empty cell or a list's padding, so it adds nothing.
        tables = (nn.EmbeddingBag(size, WIDTH, padding_idx=0) for size in sizes.values())
        self.tables = nn.ModuleList(tables)
        for table in self.tables:
            nn.init.normal_(table.weight, std=0.01)
        inputs = sum(column["role"] == "dense" for column in columns) + WIDTH * len(self.keys)
        self.top = nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, dense: torch.Tensor, category: torch.Tensor) -> torch.Tensor:
        embedded = [
            self.tables[self.names.index(column["vocabulary"])](
                category[:, column["place"] : column["place"] + column["length"]]
            )
            for column in self.keys
        ]
        return self.top(torch.cat([dense, *embedded], dim=1))


def main(dataset: str, raw: str) -> None:
    train = open_dataset(dataset)
    torch.manual_seed(0)
    model = ClickModel(train.metadata["columns"])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    loader = Loader(train, 64, shuffle=True, tensors="torch")
    for _ in range(3):
        for features, label in loader:
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(*features), label).backward()
            optimizer.step()

    with tempfile.TemporaryDirectory() as beside_the_model:
        # The very version that was trained on, whatever has been published since.
        version = f"{dataset.rpartition('@')[0] or dataset}@{train.version}"
        open_encoder(version).save(f"{beside_the_model}/encoder")
        encoder = open_encoder(f"{beside_the_model}/encoder")  # As a server would.
        dense, category = encoder.encode(read_rows(raw))
    with torch.no_grad():
        scores = model(torch.from_numpy(dense), torch.from_numpy(category)).sigmoid()
    print(*(f"{score:.4f}" for score in scores[:, 0]), sep="\n")


def read_rows(path: str) -> pd.DataFrame:
    if path.endswith(".parquet"):
        return pd.read_parquet(path, dtype_backend="pyarrow")  # Integers with gaps stay exact.
    return pd.read_csv(path, dtype=str, keep_default_na=False, na_values="")  # 007 and NA stay.


if __name__ == "__main__":
    main(*sys.argv[1:])
