"""Stepping into a running publish, through an executor that wraps the real one."""

from dataclasses import dataclass, replace
from operator import itemgetter

import pytest

from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.pipeline.reuse import Job

SMALL_PARTS = PartSizes(images=4, records=1500)


class Crash(BaseException):
    pass


class Steps:
    """The `steps` fixture injects `wrap` into every run that its test starts."""

    def __init__(self):
        self.conversions = []  # The spans that were converted in this process.
        self.while_converting = lambda span: None
        self.before_parts = lambda jobs: None
        self.after_parts = lambda jobs: None
        self._actions = {}

    def wrap(self, executor):
        return _Watched(executor, self)

    def before(self, step, action):
        """Run `action` once, when the next publish reaches "parts", "gate" or "commit"."""
        self._actions[step] = action

    def abandon(self, publish):
        """Let `publish` convert everything, and die before its commit."""

        def crash():
            raise Crash

        self.before("commit", crash)
        with pytest.raises(Crash):
            publish()

    def reach(self, step):
        self._actions.pop(step, lambda: None)()


@dataclass
class _Watched:
    executor: object
    steps: Steps

    def step(self, name, work):
        def watched():
            self.steps.reach(name)
            return work()

        return self.executor.step(name, watched)

    def parts(self, jobs, workers):
        if not all(isinstance(job, Job) for job in jobs):  # Scans.
            yield from self.executor.parts(jobs, workers)
            return
        self.steps.reach("parts")
        self.steps.before_parts(jobs)
        yield from self.executor.parts([*map(self._recorded, jobs)], workers)
        self.steps.after_parts(jobs)

    def _recorded(self, job):
        conversion = job.part.conversion and _Recorded(job.part, self.steps)
        return replace(job, part=replace(job.part, conversion=conversion))


class _Recorded:
    is_self_contained = False  # It notes its calls in this process.

    def __init__(self, part, steps):
        self._part, self._steps, self.source_file = part, steps, part.conversion.source_file

    def run(self):
        self._steps.conversions.append(self._part.span)
        self._steps.while_converting(self._part.span)
        return self._part.conversion.run()

    def __reduce__(self):  # Another process gets the real conversion.
        return itemgetter(0), ([self._part.conversion],)
