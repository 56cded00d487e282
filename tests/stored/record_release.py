"""Record what a release stores and offers, so that later code is tested against it.

    python -m tests.stored.record_release CHECKOUT tests/stored/release-VERSION

CHECKOUT holds the release's code, which makes everything in the new folder:

    sources/NAME       a small source of each form
    added/NAME         one more shard or day for that source
    datasets/NAME      what the release published from sources/NAME
    publishes.json     the options of each publish, and the files that it made with added/NAME
    interface.json     public names, signatures and flags
    deployments.json   what `serve` and deploy/prefect.yaml stored on a Prefect server
"""

import gzip
import importlib
import inspect
import io
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa

from tests.stored import describe
from tests.support import servers, sources
from tests.support.places import Place
from tests.support.prefect_api import Api

SUITE = {
    "name": "ours",
    "expectations": [
        {
            "type": "expect_column_values_to_be_between",
            "kwargs": {"column": "size", "min_value": 1},
            "meta": {"table": "manifest"},
        }
    ],
}
CONFIG = f"""\
format_version: 1
datasets:
  served-clicks:
    source: {describe.DEPLOYED_ROOT}/raw/clicks/{{date}}
    destination: {describe.DEPLOYED_ROOT}/datasets/clicks
    schedule: "0 2 29 2 *"
    timezone: Europe/Berlin
    lag_days: 1
    arrival: {{marker: _SUCCESS, quiet: 0s, retries: 3, retry_delay: 10m}}
    publish: {{kind: criteo, max_rejected: 1%, clip_dense: true, silence: notes, workers: 2}}
    retention: {{keep: 2, grace: 7d}}
  served-photos:
    source: {describe.DEPLOYED_ROOT}/raw/photos/{{date}}
    destination: {describe.DEPLOYED_ROOT}/datasets/photos
    arrival: {{quiet: 0s}}
    publish:
      layout: shared
      resize: 12
      validate: decode
      label_column: label
      split: {{test: holdout}}
      allow_shrink: true
      fail_on: [no_duplicate_images]
    retention: {{keep: 1}}
"""


# Each writer returns the files of one shard or day, by name. Number 2 is the one added later.


def image_file(number, suffix="parquet"):
    return f"{('train-0', 'test-0', 'train-1')[number]}.{suffix}"


def pictures(number):
    return [data for data, _ in sources.image_rows(number, 3)]


def numbered(number):
    return {image_file(number): sources.shard(sources.image_rows(number, 3))}


def untidy(number):
    """With a row that is no image, and a picture that every shard has."""
    rows = [*sources.image_rows(number, 3), (b"junk", 0), (sources.picture(77), 1)]
    return {image_file(number): sources.shard(rows)}


def table(number, **columns):
    return {image_file(number): sources.parquet(pa.table(columns))}


def text_labels(number):
    return table(number, image=pictures(number), label=["pear", "apple", "fig"])


def two_pictures(number):
    return table(number, before=pictures(number), after=pictures(number + 5), grade=[2, 0, 1])


def captions(number):
    return table(number, image=pictures(number), note=["A cat", "é <b>", f"Number {number}"])


def image_files(number):
    return {f"images/{number}-{row}.jpg": data for row, data in enumerate(pictures(number))}


def paths(number):
    files = image_files(number)
    return files | table(number, image_path=list(files), label=[0, 1, 2])


def caption_csv(number):
    files = image_files(number)
    lines = ["image_path,txt", *(f'{name},"A cat, in {name}"' for name in files)]
    return files | {image_file(number, "csv"): "\n".join([*lines, ""]).encode()}


def log(number):
    from tests.support import logs

    return {f"day_{number}": logs.log_text(logs.log_rows(number, 8))}


def gzip_log(number):
    return {f"{name}.gz": gzip.compress(data, mtime=0) for name, data in log(number).items()}


def binaries(number):
    folder, rows = ("train", "test", "validation")[number], sources.criteo_rows(number, 8)
    types = {f"{name}_raw_type": "int32" for name in rows}
    metadata = {"vocab_sizes": sources.VOCAB_SIZES, **types, "dense_log": True}
    files = {f"{folder}/{name}.bin": values.tobytes() for name, values in rows.items()}
    return files | {f"{folder}/metadata.json": json.dumps(metadata).encode()}


def records(number):
    rows = sources.criteo_rows(number, 8)
    rows["dense"][0, 0] = -7  # Only clip_dense keeps this row.
    return {f"day_{number}.bin": np.column_stack([*rows.values()]).tobytes()}


def arrays(number):
    rows, files = sources.criteo_rows(number, 8), {}
    dense = np.log(rows["dense"] + 3).astype("<f4")
    for name, values in (
        ("labels", rows["label"][:, None]),
        ("dense", dense),
        ("sparse", rows["category"]),
    ):
        np.save(buffer := io.BytesIO(), values)
        files[f"day_{number}_{name}.npy"] = buffer.getvalue()
    return files


PUBLISHES = {
    "numbered-labels": (numbered, {}),
    "text-labels": (text_labels, {"split": {"test": "holdout"}, "validate": "header"}),
    "paths": (paths, {"fail_on": ["no_duplicate_images"], "suite": [SUITE]}),
    "resized": (numbered, {"resize": 12, "partition": "a"}),
    "shared": (untidy, {"layout": "shared", "max_rejected": "50%", "drop_leaked": True}),
    "named-columns": (two_pictures, {"image_column": "after", "label_column": "grade"}),
    "unlabelled": (numbered, {"unlabelled": True}),
    "captions": (captions, {"text_column": "note"}),
    "caption-csv": (caption_csv, {}),
    "log": (log, {}),
    "log-modulo": (log, {"ids": "modulo", "modulo": 1000, "dense_add": 3, "dense_missing": 1}),
    "gzip-log": (gzip_log, {"modulo": 1000, "test": "1"}),
    "binaries": (binaries, {}),
    "records": (records, {"clip_dense": True, "train": "0,2", "test": "1"}),
    "arrays": (arrays, {"modulo": 1000}),
}


def write(folder, files):
    for name, data in files.items():
        (folder / name).write(data)


def record_datasets(target):
    import shardmill

    # In memory, since a dataset records where its sources were.
    root, publishes = Place("memory://stored", fsspec.filesystem("memory")), {}

    def keep(folder):
        for path in root.fs.find(f"/stored/{folder}"):
            (target / path.removeprefix("/stored/")).write(root.fs.cat_file(path))

    for name, (writer, options) in PUBLISHES.items():
        source, dataset = root / f"sources/{name}", root / f"datasets/{name}"
        write(source, writer(0) | writer(1))
        # A day that `train` names must be there.
        first = options | {"train": "0"} if "train" in options else options
        shardmill.publish(source, dataset, **first)
        keep(f"sources/{name}")
        keep(f"datasets/{name}")
        for folder in (source, target / f"added/{name}"):
            write(folder, writer(2))
        result = shardmill.publish(source, dataset, **options)
        added = {"options": options, "converted": result.converted, "reused": result.reused}
        files = describe.data_files(dataset, result)
        publishes[name] = {"options": first, "added": added | {"files": files}}
    (target / "publishes.json").write(describe.as_json(publishes))

    for name, writer in (("rolled-back-images", numbered), ("rolled-back-log", log)):
        dataset = root / f"datasets/{name}"
        for day, number in (("2026-01-01", 0), ("2026-01-02", 2)):
            write(root / f"sources/{name}/{day}", writer(number))
            shardmill.backfill(root / f"sources/{name}/{{date}}", dataset, day, day)
        shardmill.rollback(f"{dataset}@1")
        keep(f"sources/{name}")
        keep(f"datasets/{name}")

    source, tree = root / "sources/converted", root / "datasets/converted"
    for number in range(3):
        rows = sources.image_rows(number, 3)
        (source / sources.train_name(number)).write(sources.shard(rows))
    (source / "validation-00000-of-00001.parquet").write(sources.shard(sources.image_rows(9, 3)))
    shardmill.convert_parquet_to_imagenet_folder(source, tree, 0, 1)
    keep("sources/converted")
    keep("datasets/converted")


def record_interface(checkout, target):
    import typer.main

    from shardmill.cli import app as cli

    modules = {}
    for name in (*describe.MODULES, *describe.FRAMEWORK_MODULES):
        module = importlib.import_module(name)
        modules[name] = {item: _public(getattr(module, item)) for item in module.__all__}

    # An object's class may be private. Then the docs say which of its attributes are public.
    pages = [
        checkout / "README.md",
        *checkout.glob("docs/**/*.md"),
        *checkout.glob("examples/*.py"),
    ]
    documented = set(re.findall(r"[`.](\w+)", "".join(page.read_text() for page in pages)))
    objects = {
        name: sorted(documented.intersection(n for n in dir(value) if not n.startswith("_")))
        for name, value in describe.objects(target).items()
    }

    root = typer.main.get_command(cli.make_app() if hasattr(cli, "make_app") else cli.app)
    commands = {name: _command(command) for name, command in {"": root, **root.commands}.items()}
    interface = {"modules": modules, "objects": objects, "commands": commands}
    (target / "interface.json").write(describe.as_json(interface))


def _public(value):
    described = {"parameters": describe.parameters(value)}
    if inspect.isclass(value):
        ours = [base for base in value.__mro__ if base.__module__.startswith("shardmill")]
        names = {name for base in ours for name in vars(base)}
        protocols = {"__call__", "__getitem__", "__getitems__", "__iter__", "__len__", "__enter__"}
        described["members"] = {
            name: describe.parameters(getattr(value, name))
            for name in sorted(names)
            if name in protocols or not name.startswith("_")
        }
        described["fields"] = describe.fields(value)
        if issubclass(value, Exception):
            described["bases"] = [base.__name__ for base in value.__mro__]
    return described


def _command(command):
    options = [p for p in command.params if p.param_type_name == "option"]
    return {
        "arguments": [p.metavar or p.name for p in command.params if p not in options],
        "switches": [f for p in options if p.is_flag for f in (*p.opts, *p.secondary_opts)],
        "with_value": [f for p in options if not p.is_flag for f in p.opts],
    }


def record_deployments(checkout, target, scratch):
    (scratch / "serve.yaml").write_text(CONFIG)
    (scratch / "prefect.yaml").write_text((checkout / "deploy/prefect.yaml").read_text())
    environment = {name: value for name, value in os.environ.items() if "PREFECT_" not in name}
    environment |= {"PYTHONPATH": str(checkout), "PREFECT_HOME": str(scratch), "DO_NOT_TRACK": "1"}
    with servers.prefect(scratch, environment) as url:
        environment["PREFECT_API_URL"] = url
        for arguments in ("work-pool create shardmill --type process", "--no-prompt deploy --all"):
            command = [sys.executable, "-m", "prefect", *arguments.split()]
            subprocess.run(command, cwd=scratch, env=environment, check=True)
        serve, output = [sys.executable, "-m", "shardmill", "serve", "serve.yaml"], scratch / "out"

        def is_ready():
            assert "The Prefect UI is at" in output.read_text()

        with servers.running(serve, output, is_ready, environment, scratch):
            api = Api(url)
            stored = api.post("/deployments/filter", {"sort": "NAME_ASC"})
            flows = {flow["id"]: flow["name"] for flow in api.post("/flows/filter", {})}
    kept = ("name", "entrypoint", "parameters", "enforce_parameter_schema", "pull_steps")
    deployments = [
        {"flow": flows[item["flow_id"]], **{key: item[key] for key in kept}} for item in stored
    ]
    deployments.sort(key=lambda item: (item["name"], item["flow"]))
    schemas = {flows[item["flow_id"]]: item["parameter_openapi_schema"] for item in stored}
    recorded = {"deployments": deployments, "parameter_schemas": schemas}
    (target / "deployments.json").write(describe.as_json(recorded))
    (target / "serve.yaml").write(CONFIG.encode())


def main(checkout, target):
    sys.path.insert(0, str(checkout))
    assert Path(importlib.import_module("shardmill").__file__).is_relative_to(checkout)
    sys.path.pop(0)
    record_datasets(target)
    record_interface(checkout, target)
    with tempfile.TemporaryDirectory() as scratch:
        record_deployments(checkout, target, Path(scratch))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Place(os.path.abspath(sys.argv[2])))
