import os
import subprocess
import sys
from pathlib import Path

import pytest

STORED_DIRECTORY = Path(__file__).parents[2] / "stored"
SCRIPT = """
import multiprocessing, sys
from amr_models import predict

def predict_probabilities():
    return predict(*sys.argv[1:])["probability"]

expected = predict_probabilities()
with multiprocessing.get_context("fork").Pool(1) as pool:
    actual = pool.apply_async(predict_probabilities).get(timeout=60)
assert (actual - expected).abs().max() < 1e-5
"""


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.parametrize(
    ("release", "model"),
    [("0.3.0", "best-export"), ("0.2.0", "pairs-export/models/classifier=xgboost")],
)
def test_forked_child_predicts_after_its_parent(release, model):
    command = [
        sys.executable,
        "-c",
        SCRIPT,
        STORED_DIRECTORY / release / model,
        STORED_DIRECTORY / release / "data",
    ]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "2"}, check=True)
