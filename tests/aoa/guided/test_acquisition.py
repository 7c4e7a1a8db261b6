import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from aoa.guided.acquisition import compute_log_expected_improvement


def test_expected_improvement_matches_closed_form():
    z = np.linspace(-5, 30, 36)
    expected = 2 * (z * stats.norm.cdf(z) + stats.norm.pdf(z))
    assert_allclose(np.exp(compute_log_expected_improvement(-2 * z, np.full(36, 2), 0)), expected, rtol=1e-8)


def test_log_expected_improvement_is_monotonic_where_closed_form_underflows():
    assert (np.diff(compute_log_expected_improvement(np.arange(40.0, 900), np.ones(860), 0)) < 0).all()
