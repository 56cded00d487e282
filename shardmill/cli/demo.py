"""`shardmill demo`: the main job, on made-up data."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

import shardmill
from shardmill.cli.text import say, silence_prefect
from shardmill.cli.write import print_published

_MARKER = ".shardmill-demo"


def demo(
    directory: Annotated[
        Path, Argument(metavar="[DIR]", help="A new folder for everything that the demo writes.")
    ] = Path("shardmill-demo"),
) -> None:
    """Publish small made-up sources through Prefect, and read batches back."""
    from shardmill.cli import demo_data
    from shardmill.cli.progress import shown_progress

    try:
        _claim(directory)
        demo_data.write_images(directory / "sources/shapes")
        demo_data.write_criteo(directory / "sources/clicks")
    except OSError as error:
        raise shardmill.StorageError(
            f"Cannot write the demo to {directory}: {error.strerror}. Give another folder."
        ) from error
    say(f"Wrote Parquet shards and Criteo binaries to {directory / 'sources'}")
    say("A few test images are copies of train images, for the gate to find")

    # The demo's runs belong neither on the user's Prefect server nor in their Prefect database.
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ["PREFECT_HOME"] = str(directory.resolve() / "prefect")
    say("Starting Prefect's embedded server, which takes a while")
    silence_prefect()
    from shardmill.flows.server import embedded_server

    with embedded_server():
        for name in ("shapes", "clicks"):
            say(f"\nPublishing {name} with publish_flow")
            source, dataset = directory / "sources" / name, directory / "datasets" / name
            with shown_progress():
                result = shardmill.publish(source, dataset, prefect=True)
            print_published(result)
    _read_back(directory / "datasets")
    _suggest(directory)


def _claim(directory: Path) -> None:
    if directory.is_dir() and any(directory.iterdir()) and not (directory / _MARKER).exists():
        raise shardmill.UsageError(f"{directory} holds other files. Give the demo a new folder.")
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _MARKER).touch()


def _read_back(datasets: Path) -> None:
    from shardmill.loaders import Loader, open_dataset

    print("\nReading an epoch back")
    shapes = list(Loader(open_dataset(datasets / "shapes"), batch_size=32, shuffle=True))
    clicks = list(Loader(open_dataset(datasets / "clicks"), batch_size=8192, shuffle=True))
    images, labels = shapes[0]
    (dense, ids), clicked = clicks[0]
    print(f"  shapes  {len(shapes)} batches: images {images.shape}, labels {labels.shape}")
    print(
        f"  clicks  {len(clicks)} batches: "
        f"dense {dense.shape}, ids {ids.shape}, labels {clicked.shape}"
    )


def _suggest(directory: Path) -> None:
    def at(name: str) -> str:
        return shlex.quote(str(directory / name))

    print(
        f"""
Try next:
  {_command("shardmill")} report {at("datasets/shapes")} --open
  {_command("shardmill")} show {at("datasets/shapes")}
  {_command("shardmill")} verify {at("datasets/clicks")}
  {_command("shardmill")} publish {at("sources/shapes")} {at("datasets/shapes")} --drop-leaked
  {_command("shardmill")} versions {at("datasets/shapes")}
See the runs in Prefect's UI:
  PREFECT_HOME={at("prefect")} {_command("prefect")} server start --analytics-off
Then your own data:
  {_command("shardmill")} publish IMAGES_OR_CRITEO_FOLDER s3://bucket/name"""
    )


def _command(name: str) -> str:
    """Return the command as the user must type it: `make demo` activates no environment."""
    beside_python = Path(sys.executable).with_name(name)
    if shutil.which(name) or not beside_python.exists():
        return name
    return shlex.quote(min(os.path.relpath(beside_python), str(beside_python), key=len))
