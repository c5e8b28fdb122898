"""Fixtures that every end-to-end test shares."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def build():
    """The build folder: draftune is in it, and the probes are in its tests folder."""
    return Path(os.environ.get("DRAFTUNE_BUILD", ROOT / "build"))
