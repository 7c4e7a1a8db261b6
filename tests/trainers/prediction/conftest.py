import pytest

from tests.support.predictors import create_brightness_predictor


@pytest.fixture
def predictor():
    return create_brightness_predictor()
