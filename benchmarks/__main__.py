"""Run the named benchmarks, or all: python -m benchmarks [NAME ...]"""

import subprocess
import sys

NAMES = (
    "best",
    "reach",
    "promises",
    "training",
    "agreement",
    "pruning",
    "overhead",
    "startup",
    "preparing",
    "icu",
    "presets",
    "whole",
    "planning",
    "scale",
    "commands",
)

for name in sys.argv[1:] or NAMES:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
