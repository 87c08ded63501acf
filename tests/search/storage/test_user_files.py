"""Files that a user adds to a run directory, or edits there, are preserved."""

import json
import shutil

import optuna
import pandas as pd
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import search
from amr_models import predict
from data_prep import InputError
from tests.helpers import SMALL_SPEC, run_in_process

WIDER_SPACE = "space.lr=[1e-4,1e-3,3e-3,1e-2,3e-2]"


@pytest.fixture(scope="module")
def original_run(small_dataset_path, tmp_path_factory):
    run_in_process(SMALL_SPEC, small_dataset_path, out := tmp_path_factory.mktemp("run"))
    return out


@pytest.fixture
def run_directory(original_run, tmp_path):
    return shutil.copytree(original_run, tmp_path / "run")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_user_files_and_export_survive_resumed_run(run_directory, small_dataset_path):
    original_files = read_files(run_directory)
    winner_directory = next(run_directory.glob("weights/*/"))
    for subdirectory in ("weights", "tests", "optuna", "trials", "tensorboard", "checkpoints"):
        for name in ("notes.txt", "mine.json", "old/events.out.tfevents.1"):
            (run_directory / subdirectory / name).parent.mkdir(parents=True, exist_ok=True)
            (run_directory / subdirectory / name).write_text("mine")
    (winner_directory / "notes.txt").write_text("mine")
    (run_directory / f"tests/{winner_directory.name}.notes.csv").write_text("mine")
    search.export(run_directory, run_directory / "weights/export")
    user_files = {
        path: text for path, text in read_files(run_directory).items() if path not in original_files
    }
    assert (
        len(
            run_in_process(
                SMALL_SPEC,
                small_dataset_path,
                run_directory,
                WIDER_SPACE,
                "space.scaling=[none,global]",
            )
        )
        == 7
    )
    assert user_files.items() <= read_files(run_directory).items()
    assert (
        not (winner_directory / "manifest.json").exists()
        and search.status(run_directory).state == "finished"
    )


@pytest.mark.parametrize("name", ["tensorboard", "weights", "tests"])
def test_nothing_is_deleted_through_a_symlink(run_directory, small_dataset_path, tmp_path, name):
    link_target = (run_directory / name).rename(tmp_path / "shared")
    (run_directory / name).symlink_to(link_target)
    (link_target / "other-project").mkdir()
    (link_target / "other-project/events.out.tfevents.1").write_text("theirs")
    original_files = read_files(link_target)
    run_in_process(SMALL_SPEC, small_dataset_path, run_directory, "space.scaling=[none,global]")
    assert original_files.items() <= read_files(link_target).items()
    assert search.status(run_directory).state == "finished"


@pytest.mark.parametrize("name", ["progress.json", "job.json", "stop-requested", ".lock"])
def test_user_file_with_reserved_name_is_rejected(small_dataset_path, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(InputError, match=f"{name} that amr-search did not write"):
        run_in_process(SMALL_SPEC, small_dataset_path, tmp_path)
    assert read_files(tmp_path) == {tmp_path / name: b'{"mine": 1}'}


def test_edited_files_and_dashboard_notes_are_backed_up(run_directory, small_dataset_path):
    search.report(run_directory)
    run_in_process(SMALL_SPEC, small_dataset_path, run_directory)
    assert not any(run_directory.rglob("*.kept-*"))
    for name in ("spec.yaml", "leaderboard.csv", "report.html"):
        with (run_directory / name).open("a") as file:
            file.write("# mine\n")
    storage = JournalStorage(JournalFileBackend(str(run_directory / "optuna/journal.log")))
    optuna.load_study(study_name=None, storage=storage).set_user_attr("note", "# mine")
    run_in_process(SMALL_SPEC, small_dataset_path, run_directory, WIDER_SPACE)
    search.report(run_directory)
    backup_names = {
        path.name for path in run_directory.rglob("*.kept-*") if "# mine" in path.read_text()
    }
    assert len(backup_names) == 4 and "leaderboard.kept-1.csv" in backup_names


def test_edited_predictions_reports_and_exports_are_not_overwritten(
    run_directory, small_dataset_path, tmp_path
):
    search.export(run_directory, export := tmp_path / "export")
    (export / "models/.DS_Store").touch()
    predict(export, small_dataset_path, table := tmp_path / "predictions.csv")
    pd.read_csv(table).assign(rank=0).to_csv(table, index=False)
    search.report(run_directory, page := tmp_path / "page.html")
    for file in (page, export / "best.yaml"):
        file.write_text(file.read_text() + "# mine")
    original_files = read_files(tmp_path)
    for overwrite in (
        lambda: predict(export, small_dataset_path, table),
        lambda: search.report(run_directory, page),
        lambda: search.export(run_directory, export),
    ):
        with pytest.raises(InputError, match=r"as amr-search wrote it|were changed"):
            overwrite()
    assert read_files(tmp_path) == original_files


def test_corrupt_record_is_backed_up(run_directory, small_dataset_path):
    record = min((run_directory / "trials").iterdir())
    record.write_text(json.dumps({"edited": True}))
    run_in_process(SMALL_SPEC, small_dataset_path, run_directory)
    assert "edited" in record.with_suffix(".kept-1.json").read_text()
