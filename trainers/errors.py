"""Exceptions raised by data loading, training and prediction."""


class InputError(ValueError):
    """An invalid name, path, value or file. The message names it and the remedy, and is shown without a traceback."""


class TrainingDivergedError(ArithmeticError):
    """The loss or the output is no longer finite."""
