"""Reading one spectrum from a Bruker flex directory: counts in `fid`, calibration in `acqu`."""

import re
from pathlib import Path

import numpy as np

from data_prep.errors import InputError

MAX_MISSING_FRACTION = 0.01
"""Some instruments declare a few more points than they write. A larger deficit means truncation."""

_SPOT_PATTERN = re.compile(r"\d{1,2}_[A-Z]+\d+(_(\d+_)?\d+S(Lin|Ref))?")
_MODE_PATTERN = re.compile(r"\d+S(Lin|Ref)")
_CUBIC_PATTERN = re.compile(r"V1\.0CTOF2CalibrationConstants((?:\s+[-+.\deE]+){7})")
_HPC_PATTERN = re.compile(r"V1\.0VectorDouble\s+\d+((?:\s+[-+.\deE]+)+)\s+c2\s")


def find_sample_directory(fid_path: Path) -> Path:
    """`922145` in `922145/0_G10/1/1SLin/fid`, or in the older `922145/0_G10_1SLin/fid`."""
    parents = fid_path.parents
    if spot_directory := next(
        (directory for directory in parents[:3] if _SPOT_PATTERN.fullmatch(directory.name)), None
    ):
        return spot_directory.parent
    if _MODE_PATTERN.fullmatch(parents[0].name):
        return parents[3] if re.fullmatch(r"\d", parents[1].name) else parents[1]
    return parents[0]


def read_bruker(fid_path: Path) -> tuple[np.ndarray, np.ndarray]:
    acqu_path = next(filter(Path.is_file, map(fid_path.with_name, ("acqu", "acqus"))), None)
    if acqu_path is None:
        raise InputError("no acqu or acqus file beside its fid")
    lines = re.findall(r"^##\$(\w+)=(.*)$", acqu_path.read_text("latin-1"), re.M)
    settings = {name: value.strip() for name, value in lines}
    try:
        declared_point_count, is_big_endian = _parse_numbers(settings, "TD", "BYTORDA")
        stored_point_count = fid_path.stat().st_size // 4
        if not 0 < (1 - MAX_MISSING_FRACTION) * declared_point_count <= stored_point_count:
            raise InputError(
                f"truncated: its fid should contain {declared_point_count:,.0f} points"
            )
        counts = np.fromfile(
            fid_path,
            ">i4" if is_big_endian else "<i4",
            min(int(declared_point_count), stored_point_count),
        )
        mz = _apply_precision_correction(_compute_mz(settings, len(counts)), settings)
    except InputError:
        raise
    except (KeyError, ValueError) as error:
        raise InputError(f"its acqu file lacks a calibration constant ({error})") from None
    return mz, np.maximum(counts, 0).astype(np.float64)


def _parse_numbers(settings: dict[str, str], *names: str) -> list[float]:
    return [float(settings[name].replace(",", ".")) for name in names]


def _compute_mz(settings: dict[str, str], point_count: int) -> np.ndarray:
    """Solve for m/z. The time of flight is a quadratic or cubic in its square root."""
    delay, step, ml1, ml2, ml3 = _parse_numbers(settings, "DELAY", "DW", "ML1", "ML2", "ML3")
    cubic = shift = 0.0
    if constants := _CUBIC_PATTERN.search(settings.get("NTBCal", "")):
        delay, step, ml2, ml1, ml3, cubic, shift = map(float, constants[1].split())
    if ml1 <= 0 or step <= 0:
        raise InputError("its acqu file contains no calibration")
    flight_time = delay + step * np.arange(point_count) - ml2
    linear = (1e12 / ml1) ** 0.5
    sqrt_mz = flight_time / linear
    for _ in range(6):  # Newton's method. The initial estimate is accurate to under 1%.
        residual = ((cubic * sqrt_mz + ml3) * sqrt_mz + linear) * sqrt_mz - flight_time
        sqrt_mz -= residual / ((3 * cubic * sqrt_mz + 2 * ml3) * sqrt_mz + linear)
    return sqrt_mz * abs(sqrt_mz) - shift


def _apply_precision_correction(mz: np.ndarray, settings: dict[str, str]) -> np.ndarray:
    """Subtract the high-precision calibration's polynomial (Gobom et al. 2002) within its range.

    Many instruments set the flag without any coefficients, and then there is nothing to correct.
    """
    coefficients = _HPC_PATTERN.search(settings.get("HPCStr", ""))
    if settings.get("HPClUse") != "yes" or coefficients is None:
        return mz
    min_mz, max_mz = _parse_numbers(settings, "HPClBLo", "HPClBHi")
    is_in_range = (min_mz <= mz) & (mz <= max_mz)
    mz[is_in_range] -= np.polyval(np.array(coefficients[1].split(), float)[::-1], mz[is_in_range])
    # The correction is discontinuous at its bounds, which could break the ascending order.
    return np.maximum.accumulate(mz)
