"""The manual's examples. As a script, this module runs them in the working directory."""

import re
import runpy
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).parents[1]
EXECUTED_PAGES = [
    *("getting-started", "searches", "best", "presets", "results", "models", "calls", "explain"),
    *("icu", "python", "extending"),
]
FAST_OVERRIDES = {
    "best": ["trials=3", "time_budget=none", "folds=2", "space.trees=20"],
    "species": ["space.species=top2", "space.size=S", "space.lr=1e-3"],
    "baselines": ["space.pair=top2", "space.classifier=[logistic,mlp-S]", "space.lr=1e-4"],
    "transfer": ["space.train_spectra=50", "space.lr=1e-3"],
    "icu-best": ["trials=3", "time_budget=none"],
    "icu": ["space.hidden=5", "space.dropout=0.2", "space.loss=bce"],
}


def parse_code_blocks(page):
    """Return the language, file name (or "") and text of each code block in `page`."""
    return re.findall(r"^```(\w+)(?: title=(\S+))?\n(.*?)^```", page.read_text(), re.M | re.S)


def read_example_files(page_name):
    return {
        file_name: text
        for _, file_name, text in parse_code_blocks(ROOT / f"docs/{page_name}.md")
        if file_name
    }


def parse_commands(text):
    return [shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines()]


def main(executable):
    """Run the first search with the installed `executable` on Ray, and the rest in-process."""
    import search
    from search.cli import app
    from tests.helpers import deduplicate_overrides

    assert not Path(search.__file__).is_relative_to(ROOT)
    for page_name in EXECUTED_PAGES:
        for language, file_name, text in parse_code_blocks(ROOT / f"docs/{page_name}.md"):
            if file_name:
                Path(file_name).write_text(text)
            elif language == "python":
                # Run from a file, because a search needs the source of a class passed to it.
                (script := Path(f"{page_name}-example.py")).write_text(text)
                with patch("search.run", partial(search.run, in_process=True)):
                    runpy.run_path(str(script.resolve()), run_name="__main__")
            for command_name, *arguments in parse_commands(text) if language == "sh" else ():
                assert command_name == "amr-search"
                if arguments[0] == "run":
                    fast_overrides = [
                        "seeds=1",
                        "space.max_epochs=2",
                        *FAST_OVERRIDES.get(arguments[1], ()),
                    ]
                    overrides = [argument for argument in arguments if "=" in argument]
                    arguments = [
                        token for token in arguments if "=" not in token
                    ] + deduplicate_overrides(overrides + fast_overrides)
                if arguments[0] == "run" and page_name == EXECUTED_PAGES[0]:
                    subprocess.run([executable, *arguments], check=True)
                    continue
                in_process = ["--in-process"] if arguments[0] == "run" else []
                assert not app(arguments + in_process, standalone_mode=False)


if __name__ == "__main__":
    main(sys.argv[1])
