import os
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from typer.main import get_command

from search import load_spec
from search.cli import app
from search.execution.runtime_env import PACKAGE_PATHS
from search.spec.yaml_io import parse_yaml
from tests.manual import EXECUTED_PAGES, ROOT, parse_code_blocks, parse_commands

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.timeout(900)
def test_examples_run_from_installed_wheel(tmp_path):
    source_directory, site_directory, working_directory = (
        tmp_path / name for name in ("source", "site", "work")
    )
    for package in PACKAGE_PATHS:
        shutil.copytree(package, source_directory / package.name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source_directory)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline_options = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run(
        [*pip, "wheel", *offline_options, "--wheel-dir", tmp_path, source_directory], check=True
    )
    subprocess.run(
        [*pip, "install", *offline_options, "--target", site_directory, *tmp_path.glob("*.whl")],
        check=True,
    )
    working_directory.mkdir()
    command = [sys.executable, "-m", "tests.manual", site_directory / "bin/amr-search"]
    subprocess.run(
        command,
        cwd=working_directory,
        env=os.environ | {"PYTHONPATH": f"{site_directory}:{ROOT}"},
        check=True,
    )
    assert pd.read_csv(working_directory / "predictions.csv")["spectrum_id"].nunique() == 20
    assert "<svg" in (working_directory / "run/report.html").read_text()
    assert set(pd.read_csv(working_directory / "validation/scores.csv")["validation"]) == {
        "external"
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_parse_specs_load_and_links_resolve(page):
    for language, file_name, text in parse_code_blocks(page):
        if language == "yaml" and not file_name:
            assert load_spec(parse_yaml(text, page.name)).trial_count
        for command_name, *arguments in parse_commands(text) if language in ("sh", "bash") else ():
            if command_name == "amr-search":
                assert language == "bash" or page.stem in EXECUTED_PAGES
                command = get_command(app)
                while hasattr(command, "commands"):
                    command = command.commands[arguments.pop(0)]
                command.make_context(
                    command.name, arguments[: arguments.index(">") if ">" in arguments else None]
                )
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked_page = page.parent / target if target else page
        titles = re.findall(r"^#+ (.*)$", linked_page.read_text(), re.M)
        assert not anchor or anchor in [
            re.sub(r"[`'(),]", "", title).lower().replace(" ", "-") for title in titles
        ]
