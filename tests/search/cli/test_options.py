import pytest

from data_prep import InputError
from search.cli import reject_repeated_options
from tests.helpers import run_cli


def test_repeated_single_value_option_is_rejected():
    reject_repeated_options("prepare driams root --site A --site B --out data".split())  # noqa: SIM905
    with pytest.raises(InputError, match="--drugs is given more than once"):
        reject_repeated_options(["prepare", "table", "f.csv", "--drugs=a.csv", "--drugs", "b.csv"])
    process = run_cli("run", "quick", "--data", "a", "--data", "b", "--out", "run", check=False)
    assert process.returncode == 2 and "--data is given more than once" in process.stderr
