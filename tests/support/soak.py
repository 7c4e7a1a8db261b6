"""Kills a real study at random moments, fills its disk once, and checks that no trial is lost or duplicated."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import optuna
import psutil

from aoa.studies import load_study

TIMEOUT_SECONDS = 600


class SoakRun:
    def __init__(self, output_directory: Path, options: list[str]) -> None:
        self.output_directory, self.journal_path = output_directory, output_directory / "study.journal"
        self.command = [
            sys.executable,
            "-m",
            "aoa.studies",
            "--study",
            "dcnn",
            "--out",
            str(output_directory),
            *options,
        ]
        self.finished_results: dict[int, tuple] = {}

    def start_study(self, **popen_options: object) -> subprocess.Popen:
        return subprocess.Popen(
            self.command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, start_new_session=True, **popen_options
        )

    def finish_study(self) -> dict[int, tuple]:
        process = self.start_study()
        stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1]
        assert process.returncode == 0, stderr.decode()
        return self.verify_results()

    def verify_results(self) -> dict[int, tuple]:
        """Assert that plain Optuna reads the study and that no finished trial has changed."""
        trials = []
        if self.journal_path.exists():
            storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(self.journal_path)))
            if optuna.get_all_study_names(storage):
                trials = optuna.load_study(study_name="dcnn", storage=storage).trials
        results = {
            trial.number: (trial.state, trial.value, trial.params) for trial in trials if trial.state.is_finished()
        }
        assert all(results.get(number) == result for number, result in self.finished_results.items()), (
            "A result changed."
        )
        self.finished_results = results
        return results

    def wait_for_trial_start(self, process: subprocess.Popen) -> None:
        """Wait until a worker starts a trial; otherwise most kills would hit the imports."""

        def count_trial_starts() -> int:
            return self.journal_path.read_bytes().count(b'"device"') if self.journal_path.exists() else 0

        initial_count, deadline = count_trial_starts(), time.monotonic() + 60
        while count_trial_starts() == initial_count and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)

    def kill_repeatedly(self, kills: int, rng: random.Random) -> list[str]:
        process, targets = self.start_study(), []
        while len(targets) < kills:
            if targets and rng.random() < 0.15:
                time.sleep(rng.uniform(0, 4))
            else:
                self.wait_for_trial_start(process)
                time.sleep(rng.uniform(0, 1.2))
            if process.poll() is not None:
                assert process.returncode == 0, process.communicate()[1].decode()
                break
            workers = [child for child in psutil.Process(process.pid).children() if _is_worker(child)]
            target = rng.choice(["supervisor", "process group", *["worker", "worker"] * bool(workers)])
            targets.append(target)
            if target == "worker":
                rng.choice(workers).kill()
            else:
                (os.kill if target == "supervisor" else os.killpg)(process.pid, signal.SIGKILL)
                process.wait()
                process = self.start_study()
            self.verify_results()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return targets

    def fill_disk(self, small_disk: Path | None) -> str:
        if small_disk:
            process = self.start_study()
            self.wait_for_trial_start(process)
            with suppress(OSError):
                (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).total))
        else:
            size_limit = self.journal_path.stat().st_size + 700
            process = self.start_study(
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))
            )
        stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1].decode()
        assert process.returncode == 1, stderr
        assert "Traceback" not in stderr, stderr
        self.verify_results()
        if small_disk:
            (small_disk / "filler").unlink()
        return stderr.strip()


def _is_worker(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return "LokyProcess" in " ".join(process.cmdline())
    return False


def run_soak_test(
    directory: Path, *, kills: int, trials: int, workers: int = 1, seed: int = 0, small_disk: Path | None = None
) -> str:
    options = f"--trials {trials} --samples 256 --final-samples 1024 --crop 32 --workers {workers}"
    config_path = directory / "study.toml"
    # Smaller batches and wider networks are slow.
    config_path.write_text("[space]\nbatch_size = { low = 8, high = 32 }\nwidth = [8, 12]\nstem_width = 8")
    options += f" --checkpoint-seconds 0.2 --device cpu --config {config_path}"
    rng, run = random.Random(seed), SoakRun((small_disk or directory) / "interrupted", options.split())
    targets = run.kill_repeatedly(kills - 1, rng)
    message = run.fill_disk(small_disk)
    targets += run.kill_repeatedly(1, rng)
    results = run.finish_study()
    assert len(targets) == kills, f"The study ended after {len(targets)} kills. Increase `trials`."
    assert sorted(results) == list(range(trials)) == [trial.number for trial in load_study(run.output_directory).trials]
    assert all(state.name in ("COMPLETE", "PRUNED") for state, _, _ in results.values()), "A trial was lost."
    assert len({tuple(params.items()) for _, _, params in results.values()}) == trials, "A trial was duplicated."
    summary = (
        f"{trials} trials survived {kills} kills ({ {name: targets.count(name) for name in sorted(set(targets))} })"
    )
    if workers == 1:
        reference_run = SoakRun(directory / "reference", options.split())
        assert results == reference_run.finish_study(), "The trials differ from those of an uninterrupted study."
        assert (run.output_directory / "best.safetensors").read_bytes() == (
            reference_run.output_directory / "best.safetensors"
        ).read_bytes()
        summary += ", and they and the final weights equal an uninterrupted study's"
    return f"{summary}.\nError message on a full disk: {message}"
