import runpy
from pathlib import Path

import pytest

tiering = runpy.run_path(str(Path(__file__).parents[1] / "tiering/conftest.py"))
installed, saved, shared_pool = (tiering[name] for name in ("installed", "saved", "shared_pool"))
dropin_device = tiering["dropin_device"]


@pytest.fixture
def distributions(tmp_path):
    """A folder with the metadata of the library `toy`."""
    (info := tmp_path / "site/toy-1.2.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1.2\n")
    return info.parent
