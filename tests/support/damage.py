"""Feeds seeded damage to one reader: python -m tests.support.damage NAME FOLDER.

Each case must give a right result or one of our own errors. It is a program, so that its test can
turn on Numba's bounds checks, and so that a crash or a hang fails only that test.
"""

import csv
import gzip
import io
import json
import random
import re
import sys
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill import ShardmillError
from shardmill.formats import key_tables
from shardmill.formats.click_records import Rows, encode, gather
from shardmill.formats.tfrecord import RecordBlock, RecordError
from shardmill.loaders import open_tfrecords
from shardmill.storage.locations import open_storage
from shardmill.tasks.clicks.readers.binary_metadata import read_declared
from shardmill.tasks.model.parts import PartSizes
from tests.support import archives, sources
from tests.support.logs import HEADER, keys_of, log_rows, log_table, log_text
from tests.support.readers import click_chunks, image_readings, open_source, read_clicks

SPLINTERS = [
    b"\n",
    b"\t",
    b",",
    b'"',
    b"\r",
    b"\0",
    b"-",
    b".",
    b"\xff" * 9,
    b"9" * 30,
    b"[" * 2000,
]


def damaged(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 8])):
        # Headers and footers hold most of the structure.
        at = int(len(data) * chance.choice([chance.random(), chance.betavariate(0.3, 0.3)]))
        size = chance.choice([1, 1, 4, 60])
        match chance.randrange(6):
            case 0:
                data[at : at + 1] = bytes(b ^ 1 << chance.randrange(8) for b in data[at : at + 1])
            case 1:
                data[at : at + size] = chance.randbytes(len(data[at : at + size]))
            case 2:
                del data[at : at + size]
            case 3:
                data[at:at] = chance.choice(SPLINTERS)
            case 4:
                data[at:at] = data[max(at - size, 0) : at]
            case 5 if chance.random() < 0.3:
                del data[at:]
    return bytes(data)


def plain_row(line, delimiter):
    """The cells of a sound line, or None."""
    cells = [cell.strip(' "\r') for cell in line.split(delimiter)]
    cells += [""] * (40 - len(cells))
    patterns = [r"-?\d{1,18}(\.0*)?", *[r"(-?\d{1,18}(\.0*)?)?"] * 13, *["[0-9a-fA-F]{0,16}"] * 26]
    pairs = zip(patterns, cells, strict=False)
    is_sound = all(re.fullmatch(p, cell, re.ASCII) for p, cell in pairs) and not any(cells[40:])
    return cells[:40] if is_sound else None


def text(folder, chance):
    rows, delimiter = log_rows(chance.randrange(5), 30), chance.choice("\t,")
    whole = log_text([HEADER] * chance.randrange(2) + rows, delimiter)
    is_gzip = chance.random() < 0.2
    data = damaged(gzip.compress(whole, mtime=0) if is_gzip else whole, chance)
    sizes = PartSizes(text_bytes=chance.choice([500, 2**20]))
    (path := folder / "day_0").write_bytes(data)
    [shard] = open_source(path, sizes).shards
    chunks = list(click_chunks(reader := shard.group.open()))

    lines = (gzip.decompress(data) if is_gzip else data).decode("latin-1").split("\n")
    lines = [
        line for line in lines[reader.dialect.header_lines :] if line.strip(f' "\r{delimiter}')
    ]
    found = [(chunk, row) for chunk in chunks for row in range(len(chunk.ids))]
    assert len(found) == len(lines)
    whole_lines = whole.decode().split("\n")
    for line, (chunk, row) in zip(lines, found, strict=True):
        if chunk.unreadable is not None and chunk.unreadable[row]:
            assert chunk.why_unreadable(row).startswith("line ")
            assert line not in whole_lines or line.startswith("Label")
            continue
        cells = plain_row(line, delimiter)
        counts = [int(cell.partition(".")[0] or 0) for cell in cells[:14]]
        assert [chunk.labels[row], *(chunk.dense[row] - 1)] == counts
        assert chunk.ids[row].tolist() == keys_of([cells])[0]

    keys = np.vstack([np.zeros((1, 26), np.int64), *(chunk.ids for chunk in chunks)]) % 1001 - 1
    words = key_tables.empty_set(26, 1000)
    key_tables.add_keys(words, keys)
    columns = [np.concatenate([*key_tables.keys_in(column)]) for column in words]
    ids = key_tables.KeyTable([*map(len, columns)], 1000, iter(columns)).ids(keys)
    assert ids.T.tolist() == [
        np.unique(column, return_inverse=True)[1].tolist() for column in keys.T
    ]


def samples_of(path, **options):
    readings = list(image_readings(path, **options))
    rows = [row for reading in readings for batch in reading.batches() for row in batch]
    return sum(reading.span.stop - reading.span.start for reading in readings), rows


def parquet(folder, chance):
    rows = sources.image_rows(0)
    images, labels = zip(*rows, strict=True)
    options = {
        "write_page_checksum": True,
        "compression": chance.choice(["none", "snappy", "zstd"]),
    }
    whole = chance.choice(
        [
            sources.shard(rows, **options),
            sources.parquet(pa.table({"image": [[i] for i in images], "label": labels}), **options),
        ]
    )
    (path := folder / "train.parquet").write_bytes(damaged(whole, chance))
    count, found = samples_of(path)
    # Page headers have no checksum, and may lose rows: the gate compares these two counts.
    if len(found) == count:
        assert all(s.image in (image, None) for s, image in zip(found, images, strict=True))


def criteo_parquet(folder, chance):
    rows = log_rows(chance.randrange(5), 6)
    options = {"write_page_checksum": True, "write_statistics": False, "store_schema": False}
    whole = sources.parquet(
        log_table(rows), compression=chance.choice(["none", "snappy"]), **options
    )
    (path := folder / "part-0.parquet").write_bytes(damaged(whole, chance))
    found = read_clicks(path)
    # A page header has no checksum and may turn a column to nulls, but never to other rows.
    assert len(found["keys"]) == len(rows)
    for row, (keys, wanted) in enumerate(zip(found["keys"], keys_of(rows), strict=True)):
        assert row in found["errors"] or all(
            k in (w, -1) for k, w in zip(keys, wanted, strict=True)
        )


def captions(folder, chance):
    pairs = [(f"{n}.jpg", chance.choice(["a", "b, c", 'say "d"\nor e', ""])) for n in range(9)]
    csv.writer(whole := io.StringIO()).writerows([("image_path", "txt"), *pairs])
    header, _, body = whole.getvalue().encode().partition(b"\n")
    (path := folder / "train.csv").write_bytes(header + b"\n" + damaged(body, chance))
    _, found = samples_of(path)
    with open(path, newline="", encoding="utf-8") as file:
        rows = [row for row in csv.reader(file) if "".join(row).strip()][1:]
    assert [(s.path, s.caption) for s in found] == [(row[0].strip(), row[1]) for row in rows]


def _class_folders(chance):
    return {f"{name}/{n}.jpg": chance.randbytes(300) for name in ("cat", "dog") for n in range(3)}


def zips(folder, chance):
    files = _class_folders(chance)
    whole = archives.zipped(files, chance.choice([0, 8, 12, 14]))
    (path := folder / "train.zip").write_bytes(damaged(whole, chance))
    _, found = samples_of(path)
    # A damaged name in the directory may no longer be an image's. A warning then names it.
    if not open_source(path).profile({}).notes:
        assert [(s.path, s.image, s.label) for s in found] == [
            (n, b, n[:3]) for n, b in files.items()
        ]


def tars(folder, chance):
    files, ending = _class_folders(chance), chance.choice(["tar", "tar", *archives.COMPRESSORS])
    members = files
    if is_nested := chance.random() < 0.3:
        own = {name: {n[4:]: b for n, b in files.items() if name in n} for name in ("cat", "dog")}
        members = {f"{name}.tar": archives.tar(images) for name, images in own.items()}
    whole = archives.tar(members, format=chance.choice([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]))
    pack, is_inside = archives.COMPRESSORS[ending], chance.random() < 0.5
    data = pack(damaged(whole, chance)) if is_inside else damaged(pack(whole), chance)
    (path := folder / f"train.{ending}").write_bytes(data)
    _, found = samples_of(path)
    # Only the headers of a tar have a checksum.
    names = [name.replace("/", ".tar/") if is_nested else name for name in files]
    assert [(s.path, len(s.image), s.label) for s in found] == [(n, 300, n[:3]) for n in names]


def webdataset(folder, chance):
    fields = {"jpg": b"image", "cls": b"1", "txt": b"a cat", "json": b'{"box": [1, {"a": null}]}'}
    files = {f"{n}.{field}": data for n in range(4) for field, data in fields.items()}
    if chance.random() < 0.7:
        name = chance.choice([*files])
        whole = archives.tar(files | {name: damaged(files[name], chance)})
    else:
        whole = damaged(archives.tar(files), chance)
    (path := folder / "0.tar").write_bytes(whole)
    count, found = samples_of(path, columns="all")
    assert (count, [s.path for s in found]) == (4, [f"{n}.jpg" for n in range(4)])


def metadata_lines(folder, chance):
    rows = [{"file_name": f"{n}.jpg", "text": "é" * n, "boxes": {"x": [n, 0.5]}} for n in range(9)]
    (path := folder / "metadata.jsonl").write_bytes(
        data := damaged(archives.json_lines(rows), chance)
    )
    _, found = samples_of(path, columns="all")
    rows = [json.loads(line) for line in data.splitlines() if line.strip()]
    assert [(s.path, s.caption) for s in found] == [
        (r.get("file_name"), r.get("text")) for r in rows
    ]


def tfrecord(folder, chance):
    raw = sources.criteo_rows(0, 12)
    rows = Rows(raw["dense"].astype("f4"), raw["category"].astype("i8"), raw["label"].astype("f4"))
    data = damaged(encode(rows)[0].tobytes(), chance)
    try:
        read, _ = gather([RecordBlock(data, 12)], np.zeros(12, np.int64), np.arange(12), 13, 26)
        assert read.ids.tolist() == rows.ids.tolist()
    except RecordError:
        pass
    (path := folder / f"{chance.random()}.tfrecord").write_bytes(data)
    found = [example["spa_fea"].tolist() for example in open_tfrecords(path)]
    assert found == rows.ids[: len(found)].tolist()


def metadata(folder, chance):
    types = {f"{name}_raw_type": "int32" for name in ("label", "dense", "category")}
    whole = json.dumps({"vocab_sizes": sources.VOCAB_SIZES, **types, "dense_log": True})
    (folder / "metadata.json").write_bytes(data := damaged(whole.encode(), chance))
    storage = open_storage(folder)
    found = read_declared(storage, storage.stat("metadata.json")).model_dump(exclude_unset=True)
    assert found.items() <= json.loads(data).items()


if __name__ == "__main__":
    outcomes = Counter()
    for seed in range(int(sys.argv[3])):
        print(seed, end=" ", file=sys.stderr, flush=True)  # The last is the one that failed.
        try:
            globals()[sys.argv[1]](Path(sys.argv[2]), random.Random(seed))
            outcomes["read"] += 1
        except ShardmillError:
            outcomes["refused"] += 1
    print(json.dumps(outcomes))
