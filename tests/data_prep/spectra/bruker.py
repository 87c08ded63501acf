"""Writing a synthetic spectrum in the Bruker flex format."""

import numpy as np

ACQU = {
    "TD": 4000,
    "DELAY": 19590,
    "DW": 10.5,
    "ML1": 5.4e6,
    "ML2": 476,
    "ML3": -0.01,
    "BYTORDA": 0,
}


def write_bruker(directory, seed=0, **overrides):
    (directory / "pdata").mkdir(parents=True)
    acqu = ACQU | overrides
    (directory / "acqu").write_text(
        "".join(f"##${name}= {value} \r\n" for name, value in acqu.items())
    )
    (directory / "pdata/info.txt").write_text("not a spectrum")
    counts = np.random.default_rng(seed).integers(10, 90, 4000)
    counts[50::100] = 5000
    counts.astype(">i4" if acqu["BYTORDA"] else "<i4").tofile(directory / "fid")
    return directory / "fid"
