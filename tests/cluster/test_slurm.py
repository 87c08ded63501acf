"""The sbatch template, with stubs for `srun` and `scontrol`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import yaml

import search
from tests.helpers import SMALL_SPEC, run_cli
from tests.processes import filter_running, kill_processes, list_process_tree, wait_until

STUB_SCRIPTS = {
    "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@" --host 127.0.0.1',
    "scontrol": 'if [ "$1" = show ]; then printf "one\\ntwo\\n"; else echo "$@" >requeued; fi',
}


def test_job_requeues_before_time_limit_and_resumes(small_dataset_path, tmp_path):
    for name, script in STUB_SCRIPTS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "job.sbatch").write_text(run_cli("template", "slurm.sbatch").stdout)
    space = SMALL_SPEC["space"] | {"max_epochs": 400, "patience": 400}
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(SMALL_SPEC | {"space": space}))
    env = os.environ | {
        "PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "SLURM_JOB_ID": "17",
        "SLURM_JOB_NODELIST": "one,two",
        "SLURM_CPUS_PER_TASK": "1",
        "SLURM_MEM_PER_NODE": "4000",
    }
    command = ["bash", "job.sbatch", "spec.yaml", "--data", small_dataset_path, "--out", "run"]
    with subprocess.Popen(command, cwd=tmp_path, env=env) as job:
        try:
            wait_until(lambda: any(tmp_path.glob("run/trials/*.json")))
            process_tree = list_process_tree(job)
            job.send_signal(signal.SIGUSR1)
            job.wait(60)
            wait_until(lambda: not filter_running(process_tree), 20)
        finally:
            kill_processes(list_process_tree(job))
    assert (tmp_path / "requeued").read_text() == "requeue 17\n"
    assert search.status(tmp_path / "run").state == "unfinished"

    resumed_job = subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True
    )
    assert "Continuing" in resumed_job.stdout and "Finished: 3 of 3" in resumed_job.stdout
    assert not any(tmp_path.glob(".amr-search-*"))
