"""Fit AutoGluon to each pair in the working directory, and print its test probabilities."""

import json
import os
import pickle
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd


def main(time_limit: float, preset: str) -> None:
    if find_spec("ray"):
        sys.exit("AutoGluon would start a stock Ray. Give it an environment without Ray.")
    from autogluon.tabular import TabularPredictor

    for library in ("catboost", "lightgbm", "sklearn.ensemble", "torch", "xgboost"):
        import_module(library)

    result_stream = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Redirect the libraries' stdout to stderr.
    x = np.load("x.npy")
    core_count = len(os.sched_getaffinity(0))
    print("ready", file=result_stream, flush=True)
    for train, train_y, val, val_y, test, _ in pickle.loads(Path("pairs").read_bytes()):
        table = pd.DataFrame(x[train + val + test]).add_prefix("x")
        training_table = table[: -len(test)].assign(y=np.array(train_y + val_y, int))
        with TemporaryDirectory(dir=".") as directory:
            predictor = TabularPredictor(
                "y", "binary", "roc_auc", f"{directory}/model", verbosity=0
            )
            predictor.fit(
                training_table,
                time_limit=time_limit,
                presets=preset,
                num_cpus=core_count,
                raise_on_no_models_fitted=False,
            )
            probabilities = None
            if predictor.model_names():
                probabilities = predictor.predict_proba(table[-len(test) :])[1].tolist()
        print(json.dumps(probabilities), file=result_stream, flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2])
