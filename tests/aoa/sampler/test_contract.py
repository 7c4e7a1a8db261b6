"""Optuna's sampler conformance tests, for both variants."""

import pytest
from optuna.testing import pytest_samplers as cases

from aoa import ArchimedesSampler


class TestContract(cases.BasicSamplerTestCase, cases.RelativeSamplerTestCase, cases.MultiObjectiveSamplerTestCase):
    @pytest.fixture(params=["guided", "published"])
    def sampler(self, request):
        # Two objects, so that these short studies continue past the initial design.
        return lambda: ArchimedesSampler(variant=request.param, population_size=2)
