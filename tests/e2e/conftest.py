"""Fixtures that every end-to-end test shares."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# The tests share their shapes and their wrapper of the command line with bench/real_pair.py.
sys.path.append(str(ROOT / "tests" / "bench"))


@pytest.fixture(scope="session")
def build():
    """The build folder: draftune is in it, and the probes are in its tests folder."""
    return Path(os.environ.get("DRAFTUNE_BUILD", ROOT / "build"))


@pytest.fixture(scope="session", autouse=True)
def _private_data_home(tmp_path_factory):
    """Keeps every test away from the user's default database."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data-home")))
        yield


@pytest.fixture(scope="session")
def present_kernels(build):
    """The instruction sets that this processor runs, and "cuda" if there is a GPU."""
    return subprocess.check_output([build / "tests" / "probe_devices"], text=True).split()


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request, present_kernels):
    if request.param == "cuda" and "cuda" not in present_kernels:
        pytest.skip("no GPU, or a build without CUDA")
    return request.param
