"""The compose file's S3 server, run with the file's own flags."""

from pathlib import Path

import pytest
import yaml

from tests.support import servers

pytestmark = pytest.mark.slow

# What the entrypoint of SeaweedFS's image puts before a service's flags.
IMAGE_FLAGS = ["-volume.max=0", "-master.volumePreallocate", "-master.volumeSizeLimitMB=1024"]


def test_the_s3_server_takes_little_disk_for_one_small_object(seaweed, tmp_path):
    compose = yaml.safe_load((Path(__file__).parents[2] / "deploy/compose.yaml").read_text())
    flags = compose["services"]["s3"]["command"][1:]
    assert "-master.port.grpc=19334" in flags  # Any but the default: see `servers.s3`.
    flags = [flag for flag in flags if not flag.startswith(("-ip", "-master.port"))]
    with servers.s3(tmp_path, IMAGE_FLAGS + flags):
        taken = sum(file.stat().st_blocks * 512 for file in tmp_path.rglob("*.dat"))
    assert 0 < taken < 10**7
