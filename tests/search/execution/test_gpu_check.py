import search
from search.execution.devices import list_representative_networks
from search.execution.gpu_check import GpuCheck
from search.tasks.base import open_task
from tests.manual import read_example_files


def test_icu_check_includes_plugin_code(icu_data, tmp_path):
    for name, text in read_example_files("extending").items():
        (tmp_path / name).write_text(text)
    spec = search.load_spec(tmp_path / "windows.yaml", ["space.network=windows.py:Gru"])
    with open_task(spec, icu_data) as task:
        result = GpuCheck.for_task(task, list_representative_networks(task.spec)).run_on_device(
            "cpu"
        )
    assert result.networks
    assert not result.problems
