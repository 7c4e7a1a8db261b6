import numpy as np
from numpy.testing import assert_allclose

from aoa.sampler.learning_curves import LearningCurve, estimate_final_losses


def test_estimate_uses_completed_trials_at_same_step():
    curves = [LearningCurve(np.array([1, 9]), np.array([10 * loss, loss]), loss) for loss in (1.0, 2.0, 3.0)]
    assert_allclose(estimate_final_losses(np.array([1, 1, 5, 9]), np.array([15.0, 50, 11, 4]), curves), [1.5, 5, 2, 4])
