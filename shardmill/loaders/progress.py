"""Where a `Loader` is in its epochs, and which loop may move it on."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple


class Cursor(NamedTuple):
    epoch: int
    position: int  # Samples of the epoch that the trainers have consumed, over all ranks.
    order_batch: int  # The global batch size that the epoch began with, which shapes its order.


@dataclass
class Loop:
    """One iterator of a loader."""

    start: Cursor
    has_begun: bool = False


@dataclass
class Progress:
    """A loader's cursor. Older loops go on giving batches, but only the newest moves the cursor."""

    global_batch: int
    cursor: Cursor
    is_resuming: bool = False  # A state was loaded, and no loop has begun since.
    has_just_finished: bool = False  # A loop advanced the epoch, and nothing has happened since.
    attempts: int = 0  # Loops that began this epoch and did not finish it.
    _newest: Loop | None = None
    _resumed_at: dict[int, Cursor] = field(default_factory=dict)  # By epoch.

    def __copy__(self) -> "Progress":
        return replace(self, _newest=None, _resumed_at=dict(self._resumed_at))

    def beginning(self, epoch: int) -> Cursor:
        return Cursor(epoch, 0, self.global_batch)

    def start_of(self, epoch: int) -> Cursor:
        """Return where an epoch's steps are counted from: its beginning, or where it resumed."""
        return self._resumed_at.get(epoch) or self.beginning(epoch)

    def change_global_batch(self, size: int) -> None:
        self.global_batch = size
        if not self.cursor.position:
            self.move_to(self.beginning(self.cursor.epoch), resuming=self.is_resuming)

    def move_to(self, cursor: Cursor, *, resuming: bool = False) -> None:
        self.cursor, self.is_resuming, self.has_just_finished = cursor, resuming, False
        self._resumed_at.pop(cursor.epoch, None)
        if cursor.position:
            self._resumed_at[cursor.epoch] = cursor
        if self._newest and self._newest.has_begun:
            self._newest = None

    def new_loop(self) -> Loop:
        self._newest, self.has_just_finished = Loop(self.cursor), False
        return self._newest

    def begin(self, loop: Loop) -> Cursor:
        """Return where a loop starts, now that its first batch is asked for."""
        if loop is not self._newest:
            return loop.start
        loop.has_begun, self.is_resuming, self.attempts = True, False, self.attempts + 1
        return self.cursor  # It may have moved: Lightning sets the epoch after it calls iter().

    def advance(self, loop: Loop, epoch: int, position: int) -> None:
        if loop is self._newest:
            cursor = self.cursor if epoch == self.cursor.epoch else self.beginning(epoch)
            self.cursor = cursor._replace(position=position)

    def finish(self, loop: Loop) -> None:
        if loop is self._newest:
            self.move_to(self.beginning(self.cursor.epoch + 1))
            self.attempts, self.has_just_finished = 0, True
