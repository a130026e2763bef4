import os
from pathlib import Path

import numpyro  # noqa: F401  Before ArviZ, whose lazy stand-in breaks an import of its submodules.
import pytest
from hypothesis import settings

from sbc_dropout.core.threads import WORKER_ENVIRONMENT

os.environ.update(WORKER_ENVIRONMENT)
# Tests already run side by side, and a second worker would only repeat the first one's compiling.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the check data are not beside this checkout")
    return folder


@pytest.fixture
def without_pages(monkeypatch):
    """For tests of the engine, where drawing a calibration's page would take most of the time."""
    monkeypatch.setattr("sbc_dropout.calibration.page.describe", lambda results: None)
    monkeypatch.setattr("sbc_dropout.calibration.page.write_page", lambda *_, **__: None)
