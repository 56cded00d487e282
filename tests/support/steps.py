"""Stepping into a running publish."""

import pytest

from shardmill.tasks.pipeline import run as steps


class Crash(BaseException):
    pass


def before(monkeypatch, step, action):
    """Run `action` once, when the next publish reaches `run_parts`, `assemble` or `commit`."""
    original = getattr(steps, step)

    def interrupted(*arguments):
        monkeypatch.setattr(steps, step, original)
        action()
        return original(*arguments)

    monkeypatch.setattr(steps, step, interrupted)


def abandon(monkeypatch, publish):
    """Let `publish` convert everything, and die before its commit."""

    def crash():
        raise Crash

    before(monkeypatch, "commit", crash)
    with pytest.raises(Crash):
        publish()


def after_converting(monkeypatch, action):
    original = steps.run_parts

    def run_parts(plan, *arguments):
        parts = original(plan, *arguments)
        action(plan)
        return parts

    monkeypatch.setattr(steps, "run_parts", run_parts)
