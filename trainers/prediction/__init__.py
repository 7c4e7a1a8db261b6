"""Road maps from a trained network, for arrays and files of any size."""

from aoa.trainers.prediction.maps import predict_files
from aoa.trainers.prediction.predictor import Predictor

__all__ = ["Predictor", "predict_files"]
