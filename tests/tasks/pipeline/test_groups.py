from types import SimpleNamespace

from shardmill.tasks.pipeline.groups import Grouping


def grouped(verbs, seconds_each):
    """Return the groups, after checking that every task's result came back under its index."""
    tasks = [
        SimpleNamespace(verb=verb, name=f"{verb} {n}", run=lambda n=n: -n)
        for n, verb in enumerate(verbs)
    ]
    grouping, groups, results = Grouping(lambda: 4), [], []
    for group in grouping.groups(tasks):
        first, found, _ = group.run()
        results += grouping.results((first, found, seconds_each * len(found)))
        groups.append(group)
    assert results == [(n, -n) for n in range(len(tasks))]
    return groups


def test_quick_tasks_go_in_groups_that_shrink_towards_the_end():
    groups = grouped(["convert"] * 1000, 0.004)
    assert len(groups) < 60
    assert [group.name for group in groups[:2]] == ["convert 0", "convert 1, and 63 more"]
    assert [len(group.tasks) for group in groups[-8:]] == [1] * 8


def test_slow_or_few_tasks_go_alone():
    assert len(grouped(["convert"] * 1000, 1.5)) == 1000
    assert len(grouped(["convert"] * 15, 0.004)) == 15


def test_a_groups_name_is_true_of_all_its_tasks():
    for group in grouped(["convert"] * 100 + ["copy"] * 100, 0.004):
        assert {task.verb for task in group.tasks} == {group.verb}
