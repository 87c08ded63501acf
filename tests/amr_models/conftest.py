import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it once, when any test first imports it.


@pytest.fixture(autouse=True)
def one_thread():
    """Use one thread: small multithreaded operations are slow when other tests load the cores."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)
