import sys

import torch

from tests.helpers import SMALL_SPEC, run_in_process


def test_in_process_restores_torch_settings(small_dataset_path, tmp_path):
    thread_count = torch.get_num_threads()
    torch.set_num_threads(3)
    torch.set_flush_denormal(False)
    try:
        run_in_process(
            SMALL_SPEC, small_dataset_path, tmp_path, "space.lr=1e-3", "space.max_epochs=1"
        )
        assert torch.get_num_threads() == 3
        assert sys.float_info.min / 2 > 0
    finally:
        torch.set_num_threads(thread_count)
