import pytest

from rensou.pipelines.launcher import private_network
from rensou.schemas.errors import UsageError
from tests.support import commands
from tests.support.media.recordings import generate_lines, read_all_tables, write_recording


@pytest.fixture
def input_directory(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run_build(cli, input_directory, output_directory):
    return lambda *flags, status=0: cli(
        "build", input_directory, "-o", output_directory, "--json", *flags, status=status
    )


@pytest.fixture(scope="session")
def reference_build(tmp_path_factory):
    """An input directory of four recordings and one rebroadcast, and its rows from a fault-free direct build."""
    root = tmp_path_factory.mktemp("reference-build")
    for seed in range(4):
        write_recording(root / "in" / f"{seed}.ts", seed, generate_lines(seed, 6), caption_duration=0.75)
    write_recording(root / "in" / "rebroadcast.ts", 9, generate_lines(0, 6))
    assert commands.run_build(root / "in", "-o", root / "out")["done"] == 4
    return root / "in", read_all_tables(root / "out")


@pytest.fixture
def namespace_prefix():
    try:
        private_network.check_available()
    except UsageError:
        pytest.skip("network namespaces are not available")
    return private_network.COMMAND_PREFIX
