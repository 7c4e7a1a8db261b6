"""Kill a study at random times, exhaust its disk once, and check that no trial was lost or duplicated.

    python -m benchmarks.soak [--kills 50] [--workers 1] [--small-disk DIR]

With one worker the result must also equal that of an uninterrupted study. --small-disk is a directory on a file system
of a few dozen megabytes, which is filled; without it, a file size limit truncates a write. POSIX only.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from tests.support.soak import run_soak_test

MAX_SMALL_DISK_BYTES = 2**28


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--trials", type=int, default=70)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small-disk", type=Path)
    arguments = parser.parse_args()
    if arguments.small_disk and shutil.disk_usage(arguments.small_disk).total > MAX_SMALL_DISK_BYTES:
        parser.error("--small-disk must be on a separate file system of at most 256 MiB.")
    with tempfile.TemporaryDirectory() as directory:
        print(run_soak_test(Path(directory), **vars(arguments)))


if __name__ == "__main__":
    main()
