"""Memory and disk over a study of many small trials.

python -m benchmarks.long_study [--trials 200]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=200)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as directory:
        options = f"--study dcnn --trials {trials} --samples 32 --crop 32 --out".split()
        process = subprocess.Popen(
            [sys.executable, "-m", "aoa.studies", *options, directory], stdout=subprocess.PIPE, text=True
        )
        supervisor, finished_count, start_time = psutil.Process(process.pid), 0, time.monotonic()
        print("| Trials | Seconds | Supervisor, MB | Worker, MB | Checkpoints, kB | Journal, kB |\n" + "|---" * 6 + "|")
        for line in process.stdout or ():
            finished_count += line.startswith("trial")
            if line.startswith("trial") and finished_count % (trials // 8) == 0:
                with suppress(psutil.Error, FileNotFoundError):
                    worker_bytes = max(child.memory_info().rss for child in supervisor.children())
                    checkpoint_bytes = sum(path.stat().st_size for path in Path(directory, "checkpoints").iterdir())
                    sizes = supervisor.memory_info().rss / 1e6, worker_bytes / 1e6, checkpoint_bytes / 1e3
                    row = (
                        finished_count,
                        time.monotonic() - start_time,
                        *sizes,
                        Path(directory, "study.journal").stat().st_size / 1e3,
                    )
                    print("| " + " | ".join(f"{value:.0f}" for value in row) + " |", flush=True)
        sys.exit(process.wait())


if __name__ == "__main__":
    main()
