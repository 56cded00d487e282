"""Import this before Prefect, which reads its settings on import. Its servers inherit them."""

import os

os.environ.update(PREFECT_SERVER_ANALYTICS_ENABLED="false", DO_NOT_TRACK="1")
