import subprocess

from tests.helpers import CLI_COMMAND, SMALL_SPEC, run_in_process
from tests.processes import filter_running, kill_processes, list_process_tree, wait_until


def test_sigterm_stops_tensorboard(small_dataset_path, tmp_path):
    run_in_process(SMALL_SPEC, small_dataset_path, tmp_path, "space.lr=1e-3", "space.max_epochs=1")
    command = [*CLI_COMMAND, "board", tmp_path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as board:
        assert "TensorBoard is at" in board.stdout.readline()
        processes = list_process_tree(board)
        try:
            board.terminate()
            wait_until(lambda: not filter_running(processes))
        finally:
            kill_processes(processes)
