"""Where each archive's folders would lie if the source were unpacked and its wrappers removed.

photos.zip    photos/train/cat/    ->  train/cat/
test.zip      data/cat/            ->  test/cat/
cat.tar       (its top)            ->  cat/
train.tar     cat.tar/             ->  train/cat/
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from shardmill.tasks.images.readers.folders import are_splits
from shardmill.tasks.images.readers.listed_folders import common_start
from shardmill.tasks.sources.archives.archive import ENDING
from shardmill.tasks.sources.split_names import is_split_name
from shardmill.tasks.sources.unread import split_if_any

_NUMBERED_CLASS = re.compile(r"(?i)n#|(class|label)[-_]?#")  # The first is WordNet's, for ImageNet.
_PIECE_NUMBER = re.compile(r"(-of-|[-_. 0-9])+$")


class Mount(NamedTuple):
    above: list[str]  # The folders that the archive's members are put in.
    own_folder: str = ""  # A wrapper with the archive's own name.
    wrapper: Sequence[str] = ()  # The folders that are then taken off.
    split: str = ""  # The folder that is then put on.

    def place(self, folder: str) -> str | None:
        """Return where one of the archive's folders lands, or None if outside the wrapper."""
        path = self.path(folder)
        if path[: len(self.wrapper)] != [*self.wrapper]:
            return None
        return "/".join(filter(None, [self.split, *path[len(self.wrapper) :]]))

    def path(self, folder: str) -> list[str]:
        inner = [re.sub(r"(?i)(?<=.)\.tar$", "", name) for name in folder.split("/") if name]
        return [*self.above, *inner[inner[:1] == [self.own_folder] :]]


def own_name(key: str) -> str:
    return ENDING.sub("", posixpath.basename(key))


def named_like_classes(keys: Collection[str]) -> set[str]:
    """Pick the archives whose name may be a class's, unlike train.zip or the piece 0007.tar."""
    shapes = {key: (posixpath.dirname(key), re.sub("[0-9]+", "#", own_name(key))) for key in keys}
    alike = Counter(shapes.values())
    return {
        key
        for key, (folder, shape) in shapes.items()
        if len(keys) > 1
        and (alike[folder, shape] == 1 or _NUMBERED_CLASS.fullmatch(shape))
        and (split_if_any(folder) or not split_if_any(shape))
    }


def mounts(image_folders: Mapping[str, Sequence[str]]) -> dict[str, Mount]:
    """Mount each archive, given the folders that hold its images."""
    classes, found = named_like_classes(image_folders), {}
    by_split = defaultdict(list)
    for key, folders in image_folders.items():
        found[key] = mount = _mount(key, folders, key in classes)
        by_split[split_if_any(mount.split)].append(key)
    for keys in by_split.values():
        paths = [found[key].path(folder) for key in keys for folder in image_folders[key]]
        wrapper = common_start(paths)
        # The only folder of images may be the only class.
        if wrapper and all(path == wrapper for path in paths):
            is_split = any(wrapper[-1] == found[key].split for key in keys) and (
                wrapper.count(wrapper[-1]) == 1
            )
            wrapper = wrapper if is_split else wrapper[:-1]
        found |= {key: found[key]._replace(wrapper=wrapper) for key in keys}
    return found


def _mount(key: str, folders: Sequence[str], may_be_class: bool) -> Mount:
    outer, name = key.split("/")[:-1], own_name(key)
    is_wrapped = all(folder.partition("/")[0] == name for folder in folders)
    if may_be_class and (is_wrapped or "" in folders):
        mount, naming = Mount([*outer, name], name), outer
    else:
        mount = Mount(outer, name if is_wrapped else "")
        paths = [mount.path(folder) for folder in folders]
        common = common_start(paths)
        if are_splits([path[len(common) :] for path in paths if path[len(common) :]]):
            return mount
        # Without its numbers, so that train-1.zip and train-2.zip share a folder.
        naming = [*outer, _PIECE_NUMBER.sub("", name), *common[len(outer) :]]
    named = [*filter(is_split_name, naming), *filter(split_if_any, naming), ""]
    return mount._replace(split=named[0])
