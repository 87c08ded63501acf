"""Check the installed libraries: python -m cluster.requirements REQUIREMENT..."""

import sys
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec

from packaging.requirements import Requirement


def find_unmet_requirements(requirements: Iterable[str]) -> list[str]:
    problems = []
    for requirement in map(Requirement, requirements):
        try:
            installed_version = version(requirement.name)
            if not requirement.specifier.contains(installed_version, prereleases=True):
                problems.append(
                    f"has {requirement.name} {installed_version}, "
                    f"but {requirement.specifier} is required"
                )
        except PackageNotFoundError:
            # A distribution of another name can provide the module, as xgboost-cpu does xgboost.
            if requirement.specifier or not find_spec(requirement.name):
                problems.append(f"lacks {requirement.name}")
    return problems


def pin_installed_versions(package_names: Iterable[str]) -> list[str]:
    """Return requirements that pin the installed major versions, and torch's minor version."""
    version_parts = {name: version(name).split(".") for name in package_names}
    return [
        f"{name}=={'.'.join(parts[: 2 if name == 'torch' else 1])}.*"
        for name, parts in version_parts.items()
    ]


if __name__ == "__main__":
    if unmet_requirements := find_unmet_requirements(sys.argv[1:]):
        sys.exit(f"Error: {sys.executable} on the cluster's head {'; '.join(unmet_requirements)}.")
