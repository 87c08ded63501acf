"""Wait until a cluster has all its nodes: python -m cluster.wait HOST:PORT COUNT"""

import sys
import time

from cluster.ray_internals import count_nodes

TIMEOUT_SECONDS = 300


def main(address: str, expected_count: int) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (live_count := count_nodes(address)) < expected_count:
        if time.monotonic() > deadline:
            sys.exit(
                f"Error: only {live_count} of {expected_count} "
                f"nodes joined Ray within {TIMEOUT_SECONDS} s."
            )
        time.sleep(0.3)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
