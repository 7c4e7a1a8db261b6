"""The learning-rate schedule: a warmup, a constant rate for as long as the search needs, and a linear decay."""

from dataclasses import dataclass

WARMUP_STEPS = 20


@dataclass
class LearningRateSchedule:
    """It needs no horizon until the decay starts, so a paused trial can continue to any length.

    Attributes:
        warmup_start_step: Where the latest warmup began.
        decay_start_step: Where the decay began, or None before it.
        is_annealed: Whether the decay has reached zero. Any further step then starts a new warmup.
    """

    warmup_start_step: int = 0
    decay_start_step: int | None = None
    is_annealed: bool = False

    def begin_phase(self, step: int, *, decay: bool) -> None:
        """Prepare for training from `step`, at a constant rate or with `decay`. An interrupted decay continues."""
        if self.is_annealed:
            self.warmup_start_step, self.decay_start_step, self.is_annealed = step, None, False
        if not decay:
            self.decay_start_step = None
        elif self.decay_start_step is None:
            self.decay_start_step = step

    def get_factor(self, step: int, end_step: float) -> float:
        """Return the multiplier of the learning rate at `step`, where a decay would reach zero at `end_step`."""
        warmup = (step - self.warmup_start_step + 0.5) / WARMUP_STEPS
        if self.decay_start_step is None:
            return min(warmup, 1.0)
        return min(warmup, 1 - (step - self.decay_start_step + 0.5) / (end_step - self.decay_start_step))
