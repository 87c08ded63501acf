"""Directory replacement deletes only generated files, and recovers from a kill at any step."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

import pytest

from data_prep import Dataset, InputError
from data_prep.io.manifest import list_files, write_manifest
from data_prep.io.staging import stage_directory
from tests.helpers import prepare_table_dataset


def write_export(output_directory, text):
    with stage_directory(output_directory, "export") as staging_directory:
        for name in ("best.yaml", f"models/{text}/weights"):
            (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (staging_directory / name).write_text(text)
        write_manifest(staging_directory, "export", 1, {})


def assert_export_content(output_directory, text):
    assert list_files(output_directory) == ["best.yaml", "manifest.json", f"models/{text}/weights"]
    assert (output_directory / "best.yaml").read_text() == text and not any(
        output_directory.glob(".partial*")
    )


@pytest.mark.parametrize("name", ["best.yaml", "models/old/weights", "manifest.json"])
def test_edited_file_is_not_replaced(tmp_path, name):
    write_export(tmp_path, "old")
    edited_text = (tmp_path / name).read_text().replace("old", "own")
    if name == "manifest.json":
        edited_text = json.dumps(json.loads((tmp_path / name).read_text()) | {"note": "mine"})
    (tmp_path / name).write_text(edited_text)
    with pytest.raises(InputError, match=f"were changed.*{name}"):
        write_export(tmp_path, "new")
    assert (tmp_path / name).read_text() == edited_text


def test_manifest_without_checksums_uses_modification_times(tmp_path):
    write_export(tmp_path, "old")
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest["sha256"], manifest["manifest_sha256"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    os.utime(tmp_path / "best.yaml", (2e9, 2e9))
    with pytest.raises(InputError, match="were changed"):
        write_export(tmp_path, "new")
    os.utime(tmp_path / "best.yaml", (1e9, 1e9))
    write_export(tmp_path, "new")
    assert_export_content(tmp_path, "new")


def test_symlinks_are_rejected_and_empty_directories_and_finder_files_are_ignored(tmp_path):
    write_export(output_directory := tmp_path / "out", "old")
    (output_directory / "mine").mkdir()
    (output_directory / "models/.DS_Store").touch()
    write_export(output_directory, "new")
    assert_export_content(output_directory, "new")
    assert (output_directory / "mine").is_dir() and not (output_directory / "models/old").exists()
    (output_directory / "models").rename(tmp_path / "elsewhere")
    (output_directory / "models").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="contains other files"):
        write_export(output_directory, "newer")
    assert (tmp_path / "elsewhere/new/weights").exists()


def test_swap_recovers_from_interrupt_or_kill_at_every_step(tmp_path, monkeypatch):
    def wrap_with_interrupt(method):
        def call_or_interrupt(path, *arguments, **options):
            if next(call_counter) == step:
                shutil.copytree(
                    output_directory, killed_directory
                )  # The state after a kill at this step.
                raise KeyboardInterrupt
            return method(path, *arguments, **options)

        return call_or_interrupt

    for step in count():
        output_directory = tmp_path / f"out{step}"
        killed_directory = tmp_path / f"killed{step}"
        call_counter = count()
        write_export(output_directory, "old")
        try:
            with monkeypatch.context() as patch:
                for name in ("rename", "unlink", "rmdir"):
                    patch.setattr(Path, name, wrap_with_interrupt(getattr(Path, name)))
                write_export(output_directory, "new")
            break
        except KeyboardInterrupt:
            assert_export_content(output_directory, (output_directory / "best.yaml").read_text())
            write_export(killed_directory, "new")
            assert_export_content(killed_directory, "new")
    assert step > 8


def test_dataset_replaced_while_open_is_rejected(tables, tmp_path):
    features, labels = (table[:30] for table in tables)
    dataset = Dataset(prepare_table_dataset(features, labels, tmp_path))
    prepare_table_dataset(features * 2, labels, tmp_path)
    with pytest.raises(InputError, match="changed while it was being read"):
        dataset.split("test")
