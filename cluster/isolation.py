"""Settings that prevent Ray from contacting external hosts."""

from pathlib import Path

OFFLINE_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # A head would otherwise still send a report that usage statistics are disabled.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    # Under `uv run`, Ray would upload the working directory and install it again.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
LOOPBACK_VARIABLES = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def create_private_home(scratch_path: Path) -> dict[str, str]:
    """Create a home directory for Ray's processes, and return the variable that selects it.

    Ray probes cloud metadata addresses unless its home directory has a bootstrap file. The
    directory links to the real home's hidden entries, which hold credentials and packages.
    """
    home_directory = scratch_path / "home"
    home_directory.mkdir()
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}\n")
    for entry in Path.home().glob(".*"):
        (home_directory / entry.name).symlink_to(entry)
    return {"HOME": str(home_directory)}
