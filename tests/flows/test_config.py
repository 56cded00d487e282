"""The file that `shardmill serve` reads."""

import warnings
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.commands import cli

YAML = """\
datasets:
  clicks:
    source: raw/{date}
    destination: s3://bucket/clicks
    schedule: 0 2 * * *
    timezone: Europe/Berlin
    publish: {max_rejected: 0.1%, label_column: no, split: {val: 007}}
    retention: {keep: 3}
"""
TOML = """\
[datasets.clicks]
source = "raw/{date}"
destination = "s3://bucket/clicks"
schedule = "0 2 * * *"
timezone = "Europe/Berlin"
publish = { max_rejected = "0.1%", label_column = "no", split = { val = "007" } }
retention.keep = 3
"""


@pytest.fixture(autouse=True)
def load():
    # Imported outside `cli`: Prefect sets up logging with the streams that it first sees.
    return import_module("shardmill.flows.config").load_config


@pytest.mark.parametrize(
    ("name", "text"), [("a.yaml", YAML), ("A.TOML", TOML)], ids=["yaml", "toml"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_both_formats_give_the_same_deployments(disk, load, name, text, encoding):
    from shardmill.flows.serve import deployments

    config = load((disk / name).write(text.replace("\n", "\r\n").encode(encoding)))
    publish, backfill, vacuum = deployments("clicks", config.datasets["clicks"])
    assert backfill.parameters == {
        "source": f"{disk}/raw/{{date}}",
        "dataset": "s3://bucket/clicks",
        "max_rejected": "0.1%",
        "label_column": "no",
        "split": {"val": "007"},
        "quiet": "1m",
    }
    waiting = {"timezone": "Europe/Berlin", "lag_days": 0, "retries": 12, "retry_delay": "5m"}
    assert publish.parameters == backfill.parameters | waiting
    assert vacuum.parameters == {"dataset": "s3://bucket/clicks", "keep": 3, "grace": "7d"}
    [schedule] = (item.schedule for item in publish.schedules)
    assert (schedule.cron, schedule.timezone) == ("0 2 * * *", "Europe/Berlin")
    assert (len(vacuum.schedules), backfill.schedules or []) == (1, [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("schedule:", "shedule:", "clicks.shedule: There is no such key. Did you mean schedule?"),
        ("destination:", "dataset:", "datasets.clicks.destination: It is missing"),
        (
            "retention: {keep: 3}",
            "keep: 3",
            "clicks.keep: There is no such key. It belongs under retention",
        ),
        ("keep: 3", "keep: 0", "datasets.clicks.retention.keep: It should be greater than"),
        ("keep: 3", "keep: 3, grace: 7", "datasets.clicks.retention.grace: It is '7'. Give a time"),
        ("{keep: 3}", "{}", "datasets.clicks.retention.keep: It is missing"),
        ("keep: 3", "partitions: 0", "clicks.retention.partitions: It should be greater than"),
        ("keep: 3", "partitions: 3, grace: 1d", "clicks.retention.grace: It is for the vacuum"),
        (
            "}}\n    retention: {keep",
            "}, keep_partitions: 2}\n    retention: {partitions",
            "clicks.publish.keep_partitions: retention.partitions sets the same window",
        ),
        (
            "keep: 3}",
            "keep: 3}\n  b: {source: a, destination: b, retention: {partitions: 2}}",
            "datasets.b.retention.partitions: The source has no {date}",
        ),
        ("retention: {keep: 3}", "retention: 3", "clicks.retention: It must hold keys and values"),
        ("0 2 * * *", "0 25 * * *", "datasets.clicks.schedule: '0 25 * * *' is not a schedule"),
        ("0 2 * * *", "0 2 31 2 *", "datasets.clicks.schedule: '0 2 31 2 *' is not a schedule"),
        ("0 2 * * *", "0 0 2 * * *", "datasets.clicks.schedule: '0 0 2 * * *' is not a schedule"),
        ("raw/{date}", "$DATA/{date}", "datasets.clicks.source: It holds a $"),
        ("s3://bucket/clicks", "raw", "datasets.clicks.destination: It holds the source"),
        ("label_column: no", "expect: absent.json", "absent.json does not exist"),
        ("label_column: no", "train: 0-3, test: 3", "publish.test: Day 3 is in train and in test"),
        ("keep: 3}", "keep: x}\n  b: {source: a, destination: a}", "datasets.b.destination"),
        ("0 2 * * *", "02:00", "datasets.clicks.schedule: '02:00' is not a schedule"),
        ("timezone: ", "timezone:\xa0", "It has a no-break space"),
        ("0 2 * * *", "*/5 * * * *", "line 5, is not valid YAML"),
        ("Europe/Berlin", "Berlin", "datasets.clicks.timezone: 'Berlin' is not a time zone"),
        ("{date}", "{day}", "datasets.clicks.source: Its braces are not {date}"),
        ("{date}", "{date:%Y}", "datasets.clicks.source: The source"),
        ("bucket/clicks", "bucket/{date}", "datasets.clicks.destination: It holds {date}"),
        (
            "bucket/clicks",
            "bucket/clicks@3",
            "datasets.clicks.destination: s3://bucket/clicks@3 names",
        ),
        (
            "s3://bucket",
            "s3://me:hunter2@bucket",
            "datasets.clicks.destination: The s3:// URL may hold",
        ),
        ("timezone: Europe/Berlin", "aws_secret_access_key: hunter2", "from the environment"),
        ("timezone: Europe/Berlin", "secret: hunter2: x", "line 6, is not valid YAML"),
        ("0.1%", "few", "datasets.clicks.publish.max_rejected: max_rejected is 'few'"),
        (
            "label_column: no",
            "resize: big",
            "datasets.clicks.publish.resize: It should be a valid integer",
        ),
        (
            "label_column: no",
            "fail_on: drift",
            "datasets.clicks.publish.fail_on: fail_on names 'drift'",
        ),
        ("label_column: no", "partition: a", "datasets.clicks.publish.partition: With {date}"),
        ("label_column: no", "kind: criteo, resize: 8", "publish.resize: resize does not apply"),
        (
            "label_column: no",
            "dask: me:hunter2@host:1",
            "datasets.clicks.publish.dask: dask is not",
        ),
        (
            "    timezone:",
            "    schedule: 1h\n    timezone:",
            "line 6, is not valid YAML: schedule is there twice",
        ),
        ("  clicks:", "  - name: clicks", "datasets: It must hold each dataset's name"),
        ("  clicks:", "  a/b:", "datasets.a/b: Name a dataset"),
        ("datasets:", "format_version: 2\ndatasets:", "has format version 2"),
        (YAML, "", "holds no keys"),
        *(
            ("datasets:", f"alerts: {section}\ndatasets:", message)
            for section, message in {
                "{notify: 'https://hooks.test/hunter2'}": "alerts.notify: notify must name a",
                "{notfy: a/b}": "alerts.notfy: There is no such key. Did you mean notify?",
                "{crash_after: 45s}": "alerts.crash_after: crash_after is 45s, but runs send",
                "{late_after: 5}": "alerts.late_after: late_after is '5'. Give a time",
                "{late_after: 5s}": "alerts.late_after: late_after is too short",
                "{reruns: -1}": "alerts.reruns: It should be greater than or equal to 0",
                "{reruns: 21}": "alerts.reruns: reruns is 21. Give 20 or fewer",
                "yes": "alerts: It must hold keys and values",
            }.items()
        ),
        ("timezone: Europe/Berlin", "notify: a/b", "under alerts at the top of the file"),
    ],
)
def test_a_mistake_is_named_with_its_key_before_anything_starts(disk, old, new, message):
    ran = cli("serve", (disk / "config.yaml").write(YAML.replace(old, new).encode()))
    assert (ran.code, ran.out, "hunter2" in ran.err) == (2, "", False)
    assert message in ran.err


@pytest.mark.parametrize(("more", "vacuums"), [("", 0), (", keep: 3", 1)])
def test_a_window_reaches_both_deployments_and_only_keep_schedules_a_vacuum(
    disk, load, more, vacuums
):
    from shardmill.flows.serve import deployments

    file = (disk / "a.yaml").write(YAML.replace("keep: 3", f"partitions: 30{more}").encode())
    publish, backfill, vacuum = deployments("clicks", load(file).datasets["clicks"])
    assert publish.parameters["keep_partitions"] == backfill.parameters["keep_partitions"] == 30
    assert len(vacuum.schedules or []) == vacuums
    printed = cli("serve", file, "--check").out
    assert ("the newest 30 partitions" in printed, printed.count("grace")) == (True, vacuums)


@pytest.mark.parametrize("unset", [(), ("train",), ("test",), ("train", "test")])
def test_serve_passes_a_flow_only_parameters_that_it_takes(disk, load, unset):
    from inspect import signature

    from shardmill import flows
    from shardmill.flows.config_sections import Publish, Waiting
    from shardmill.flows.serve import deployments

    def filled(section):
        return section.model_construct(**dict.fromkeys(section.model_fields.keys() - unset, "set"))

    dataset = load((disk / "a.yaml").write(YAML.encode())).datasets["clicks"]
    dataset = dataset.model_copy(update={"publish": filled(Publish), "arrival": filled(Waiting)})
    with warnings.catch_warnings(action="ignore"):  # "set" is not of each key's type.
        made = {d.flow_name.removeprefix("shardmill-"): d for d in deployments("a", dataset)}
    for name, deployment in made.items():
        taken = signature(getattr(flows, f"{name}_flow").fn).parameters
        assert deployment.parameters.keys() <= taken.keys()
    assert made["publish"].parameters.keys() >= Publish.model_fields.keys() - unset
    assert ("backfill" in made) == (len(unset) == 2)


def test_a_config_that_picks_days_for_splits_is_told_that_it_has_no_backfill(disk):
    file = (disk / "a.yaml").write(YAML.replace("label_column: no", "test: 3").encode())
    ran = cli("serve", file, "--check")
    assert (ran.code, "none, since it cannot take publish.test" in ran.out) == (0, True)


def test_only_a_dataset_of_the_config_can_be_moved(disk):
    ran = cli("serve", (disk / "a.yaml").write(YAML.encode()), "--move", "clocks")
    assert (ran.code, "--move names 'clocks'" in ran.err) == (2, True)


def test_the_example_config_is_valid():
    ran = cli("serve", Path(__file__).parents[2] / "deploy/shardmill.yaml", "--check")
    assert (ran.code, "0 2 * * * (Europe/Berlin)" in ran.out) == (0, True)


def test_every_option_of_publish_can_be_set_in_a_config_and_in_both_flows():
    from dataclasses import fields

    from shardmill import flows
    from shardmill.flows.config_sections import Publish
    from shardmill.tasks.options import Options

    options = {field.name for field in fields(Options)}
    assert options - set(Publish().model_dump(by_alias=True)) == {"rebuild", "dry_run"}
    for flow, absent in (
        (flows.publish_flow, set()),
        (flows.backfill_flow, {"partition", "train", "test"}),
    ):
        assert options - flow.parameters.properties.keys() == absent
        assert all(field["description"] for field in flow.parameters.properties.values())


def test_a_suite_is_found_beside_the_config_and_checked_at_once(disk, load):
    expectation = {"type": "expect_table_row_count_to_equal", "kwargs": {"value": 1}}
    suite = {"name": "ours", "expectations": [expectation | {"severity": "warning"}]}
    (disk / "suite.json").write_json(suite)
    text = "datasets: {a: {source: s, destination: d, publish: {suite: suite.json, silence: ours}}}"
    config = (disk / "config.yaml").write(text.encode())
    assert load(config).datasets["a"].publish.suite == [disk / "suite.json"]
    (disk / "suite.json").write_json(suite | {"expectations": [{"type": "expect_rows"}]})
    ran = cli("serve", config, "--check")
    assert (ran.code, "unknown type 'expect_rows'" in ran.err) == (2, True)


def test_toml_dates_name_days(disk, load):
    text = '[datasets.a]\nsource = "s"\ndestination = "d"\npublish.test = 2015-03-10'
    config = load((disk / "config.toml").write(text.encode()))
    assert config.datasets["a"].publish.arguments() == {"test": "2015-03-10"}


def test_every_wrong_option_is_reported_at_its_own_key(disk):
    options = "{workers: 2, max_rejected: few, validate: header, drop_leaked: true, test: x}"
    text = f"datasets: {{a: {{source: s, destination: d, publish: {options}}}}}"
    _, *lines = cli("serve", (disk / "config.yaml").write(text.encode())).err.splitlines()
    mistakes = dict(
        line.strip().removeprefix("datasets.a.publish.").split(": ", 1) for line in lines
    )
    assert mistakes.keys() == {"max_rejected", "drop_leaked", "test"}
    assert mistakes["drop_leaked"].endswith(
        'Leave out validate: "header", or give copies: "exact".'
    )


@pytest.mark.parametrize(
    ("first", "second", "collide"),
    [
        ("source: 'eu/{date}'", "source: 'us/{date}'", True),
        ("source: eu", "source: us, publish: {partition: us}", True),
        ("source: eu, publish: {partition: eu}", "source: us, publish: {partition: us}", False),
    ],
)
def test_two_datasets_may_share_a_destination_only_in_different_partitions(
    disk, first, second, collide
):
    text = f"datasets: {{a: {{{first}, destination: d}}, b: {{{second}, destination: ./d/}}}}"
    load_config = import_module("shardmill.flows.config").load_config
    file = (disk / "config.yaml").write(text.encode())
    if collide:
        assert "datasets.b.destination: a publishes there too" in cli("serve", file).err
    else:
        assert {item.destination for item in load_config(file).datasets.values()} == {disk / "d"}


def test_form_fields_go_on_the_forms_of_the_flows_that_take_them(disk, load):
    from shardmill.flows.serve import deployments

    def forms(fields):
        config = load((disk / "a.yaml").write(f"{YAML}    form_fields: {fields}\n".encode()))
        made = deployments("clicks", config.datasets["clicks"])
        return [{*each._parameter_openapi_schema.properties} for each in made]

    short, longer, whole = forms("[]"), forms("[test_days, workers, start]"), forms("all")
    added = [now - before for before, now in zip(short, longer, strict=True)]
    assert added == [{"workers"}, {"test_days", "workers"}, set()]
    assert {"source", "dataset", "resize", "min_count", "start"} <= whole[1]


def test_a_form_field_that_no_flow_has_is_named(disk):
    path = (disk / "a.yaml").write(f"{YAML}    form_fields: [test-days]\n".encode())
    expected = "form_fields: No flow has the parameter 'test-days'. Did you mean test_days?"
    assert expected in " ".join(cli("serve", path, "--check").err.split())
