import os
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Inputs and answers made by outside code, read in place."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the reference data is not at {SHARED_DATA}")
    return SHARED_DATA


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With FAIL_ON_DATA_SKIP set, a test of the reference data may not skip."""
    report = yield
    if report.skipped and os.environ.get("FAIL_ON_DATA_SKIP") and "shared_data" in item.fixturenames:
        report.outcome = "failed"
        report.longrepr = f"skipped although the reference data is there: {report.longrepr}"
    return report
