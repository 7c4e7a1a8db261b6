"""Live progress of a study: a line for each trial or segment that ends, and a bar with the stage and the time left."""

import math
import time
from collections.abc import Callable
from statistics import mean

from optuna.trial import FrozenTrial
from rich.console import Console

from aoa.studies.config.run_config import RunConfig
from aoa.studies.reporting.console import format_duration
from aoa.studies.reporting.summary import format_parameters
from aoa.studies.search.history import Segment
from aoa.studies.search.strategy import SearchStrategy
from aoa.studies.search.trial_queries import get_outcome
from aoa.trial_timing import get_finished_trials, get_training_seconds

_PRINTED_PARAMETER_COUNT = 2


class StudyProgress:
    """Prints to `console`, and calls `update_bar` with a text, the elapsed seconds and the expected total."""

    def __init__(
        self,
        console: Console,
        update_bar: Callable[[str, float, float], None],
        run_config: RunConfig,
        strategy: SearchStrategy,
    ) -> None:
        self._console, self._update_bar, self._run_config, self._strategy = console, update_bar, run_config, strategy
        self._printed_trials = {trial.number for trial in get_finished_trials(strategy.history.trials)}
        self._printed_segments = {
            (each.trial, each.index) for each in strategy.history.get_segments() if each.state != "running"
        }
        self._start_time = self._expected_end_time = time.time()
        self._measurement_count = -1

    def on_poll(self, trials: list[FrozenTrial]) -> None:
        """Print what has ended since the last call."""
        history, now = self._strategy.history.refresh(), time.time()
        finished_trials, segments = get_finished_trials(history.trials), history.get_segments()
        scores = [measurement.score for segment in segments for measurement in segment.measurements]
        if len(scores) + len(finished_trials) != self._measurement_count:
            self._measurement_count = len(scores) + len(finished_trials)
            self._expected_end_time = now + self._estimate_remaining_seconds(finished_trials, segments)
        remaining_seconds = max(min(self._expected_end_time, self._strategy.budget.deadlines.end) - now, 0)
        status = f"best {max(scores):.3f}" if scores else "no best yet"
        status += f", about {format_duration(remaining_seconds)} left" if remaining_seconds < math.inf else ""
        for trial in finished_trials:
            if trial.number not in self._printed_trials:
                self._printed_trials.add(trial.number)
                self._console.print(self._describe_trial(trial, status))
        for segment in sorted(segments, key=lambda segment: segment.is_final):
            key = segment.trial, segment.index
            if segment.index and key not in self._printed_segments and (line := self._describe_segment(segment)):
                self._printed_segments.add(key)
                self._console.print(f"{line}  ({status})")
        stage = f"trials done: {len(finished_trials)}" + f" of {self._run_config.trials}" * bool(
            self._run_config.trials
        )
        elapsed_seconds = now - self._start_time
        text = f"{stage if self._strategy.get_stage() == 'search' else 'training the final model'}, {status}"
        self._update_bar(text, elapsed_seconds, elapsed_seconds + min(remaining_seconds, 1e9))

    def _describe_trial(self, trial: FrozenTrial, status: str) -> str:
        value = "     " if trial.value is None else f"{trial.value:.3f}"
        parameters = dict(list(trial.params.items())[:_PRINTED_PARAMETER_COUNT])
        detail = trial.user_attrs.get("error") or format_parameters(parameters)
        seconds = get_training_seconds(trial)
        return f"trial {trial.number:>3} {get_outcome(trial):<8} {value} {seconds:5.1f} s  ({status})  {detail}"

    def _describe_segment(self, segment: Segment) -> str | None:
        if segment.is_final:
            return f"Final training of trial {segment.trial}, then scoring."
        if segment.state != "complete":
            return segment.error and f"trial {segment.trial:>3} stopped. {segment.error}"
        last = segment.measurements[-1]
        return f"trial {segment.trial:>3} resumed  {last.score:.3f} {last.seconds:5.1f} s"

    def _estimate_remaining_seconds(self, finished_trials: list[FrozenTrial], segments: list[Segment]) -> float:
        budget = self._strategy.budget
        measurements = [measurement for segment in segments for measurement in segment.measurements]
        if budget.trial_count is None or not finished_trials or not measurements:
            return math.inf
        trial_seconds = mean(map(get_training_seconds, finished_trials)) / budget.worker_count
        latest = max(measurements, key=lambda measurement: measurement.cost)
        cost, sample_count = self._strategy.get_unspent_budget()
        continuation_seconds = latest.seconds * min(cost / latest.cost, sample_count / latest.sample_count)
        return max(budget.trial_count - len(finished_trials), 0) * trial_seconds + continuation_seconds
