"""For tests that a machine may not be able to run."""

import os

import pytest


def need(condition, what):
    if not condition and not os.environ.get("CI"):
        pytest.skip(f"it needs {what}")
    assert condition, f"CI skips nothing, and this test needs {what}"
