import rensou
from tests.support.commands import run_rensou


def test_version_option_prints_the_package_version():
    assert run_rensou("--version").stdout == f"rensou {rensou.__version__}\n"
