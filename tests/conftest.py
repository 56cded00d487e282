import gc
import os
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from shardmill.tasks.pipeline.injection import injecting
from tests.support import servers
from tests.support.places import Place
from tests.support.prefect_api import Api
from tests.support.proxy import proxy_to
from tests.support.steps import SMALL_PARTS, Steps

# These libraries read them on import, which is before any fixture.
os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", NO_ALBUMENTATIONS_UPDATE="1", HF_HUB_OFFLINE="1")
os.environ.update(NO_GCE_CHECK="true")  # Or gcsfs might look for Google's metadata server.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SAMPLES = Path(os.environ.get("SHARDMILL_SAMPLES", Path(__file__).parents[2] / "shared/samples"))
NO_SAMPLES = "the sample data is not on this machine"


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that could have run")
    parser.addoption("--quick", action="store_true", help="leave out slow tests and those on S3")


def pytest_ignore_collect(collection_path, config):
    """Do not even import a file of slow tests under --quick: some import a whole framework."""
    if config.getoption("--quick") and collection_path.match("test_*.py"):
        return "pytestmark = pytest.mark.slow" in collection_path.read_text().splitlines() or None
    return None


def pytest_configure(config):
    if config.getoption("--quick"):
        option = config.option
        option.markexpr = f"not slow and ({option.markexpr or 'not slow'})"
        option.keyword = f"not s3 and not seaweed and ({option.keyword or 'not s3'})"


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        items[:] = [item for item in items if "s3_server" not in item.fixturenames]


def pytest_collection_finish():
    gc.freeze()  # Or each full garbage collection walks every object of the imported libraries.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_needless_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_needless_skip((yield), collector.config)


def _fail_needless_skip(report, config):
    if report.skipped and config.getoption("--no-skips") and NO_SAMPLES not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"Skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test reads the developer's settings, or reaches a server that it did not start."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "PREFECT_"))]:
            patch.delenv(name)
        for name, value in {
            "XDG_CACHE_HOME": str(home / "cache"),
            "PREFECT_HOME": str(home / "prefect"),
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",  # It takes seconds.
            "DO_NOT_TRACK": "1",
            "AWS_CONFIG_FILE": str(home / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(home / "none"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test-key",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
        }.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def samples():
    if not SAMPLES.is_dir():
        pytest.skip(NO_SAMPLES)
    return SAMPLES


@pytest.fixture(scope="session")
def s3_server(_isolated, tmp_path_factory):
    with servers.s3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint)
    return Place(f"s3://{servers.BUCKET}/{uuid.uuid4().hex}", s3_server.fs)


@pytest.fixture
def seaweed(s3, s3_server):
    if not s3_server.is_seaweed:
        pytest.skip("needs SeaweedFS: moto loses races and accepts any key")
    return s3


@pytest.fixture
def proxy(s3, s3_server, monkeypatch):
    """shardmill reaches S3 through it. The tests' own `Place` does not."""
    with proxy_to(s3_server.endpoint) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        yield server


@pytest.fixture(scope="session")
def server_home(tmp_path_factory):
    return tmp_path_factory.mktemp("prefect")


@pytest.fixture(scope="session")
def server(_isolated, server_home):
    with servers.prefect(server_home, os.environ) as url:
        yield Api(url)


@pytest.fixture
def flows(server):
    """`shardmill.flows`, talking to that server."""
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from shardmill import flows

    with temporary_settings({PREFECT_API_URL: str(server)}):
        yield flows
        # Stop the log thread. Importing TensorFlow Datasets replaces `__import__` for a moment,
        # and the thread dies if it imports something just then.
        APILogWorker.drain_all(timeout=60)


@pytest.fixture
def disk(tmp_path):
    return Place(str(tmp_path))


@pytest.fixture
def source(disk):
    return disk / "source"


@pytest.fixture
def data(disk):
    return disk / "data"


@pytest.fixture(params=["disk", "s3"])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["disk", "seaweed"])
def racing_place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def inject():
    """Call it with fields of `Injected`, to replace them in the runs that the test starts."""
    with ExitStack() as stack:
        yield lambda **changes: stack.enter_context(injecting(**changes))


@pytest.fixture
def small_parts(inject):
    """Several parts from a few rows."""
    inject(sizes=SMALL_PARTS)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("shardmill.storage.retries.RETRY_DELAYS", (0, 0, 0))
    monkeypatch.setattr("shardmill.storage.s3_retries._FIRST_DELAY", 0)
    monkeypatch.setattr("shardmill.storage.retries._warned_at", {})


@pytest.fixture
def steps(inject):
    inject(wrap_executor=(steps := Steps()).wrap)
    return steps


@pytest.fixture
def conversions(steps):
    """The spans that were converted in this process."""
    return steps.conversions
