"""Models trained on scikit-learn's bundled data: one seeded split, one thread, about 10 ms per evaluation.

A parameter created by `_linear` spans several orders of magnitude without `log=True`, as in many users' studies.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import sklearn
from optuna.distributions import BaseDistribution
from optuna.distributions import CategoricalDistribution as Categorical
from optuna.distributions import FloatDistribution as Float
from optuna.distributions import IntDistribution as Int
from sklearn import datasets, ensemble, kernel_ridge, linear_model, neighbors, neural_network, svm, tree

Params = dict[str, Any]
_log, _linear = partial(Float, log=True), Float


class Split(NamedTuple):
    train_x: np.ndarray
    train_y: np.ndarray
    validation_x: np.ndarray
    validation_y: np.ndarray


@cache
def _load_split(name: str) -> Split:
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    x = x / 16 if name == "digits" else (x - x.mean(axis=0)) / x.std(axis=0)
    y = (y - y.mean()) / y.std() if name == "diabetes" else y
    train, validation = np.split(np.random.default_rng(0).permutation(len(x))[:650], [220])
    return Split(x[train], y[train], x[validation], y[validation])


def _compute_loss(predictions: np.ndarray, split: Split) -> float:
    """The cross-entropy of class probabilities, the error rate of labels, or the RMSE of a regression."""
    y = split.validation_y
    if predictions.ndim == 2:
        return float(-np.log(np.fmax(predictions[np.arange(len(y)), y], 1e-7)).mean())
    return float(np.mean(predictions != y) if y.dtype.kind == "i" else np.sqrt(np.mean((predictions - y) ** 2)))


def _train_estimator(create: Callable[..., Any], dataset: str, method: str, params: Params, **fixed: Any) -> float:
    split = _load_split(dataset)
    with (
        warnings.catch_warnings(action="ignore"),
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
    ):
        model = create(**params, **fixed).fit(split.train_x, split.train_y)
        return _compute_loss(getattr(model, method)(split.validation_x), split)


def _train_lightgbm(dataset: str, objective: str, params: Params) -> float:
    import lightgbm

    split = _load_split(dataset)
    fixed = {"objective": objective, "num_threads": 1, "verbose": -1, "bagging_freq": 1, "max_bin": 31, "seed": 0}
    model = lightgbm.train(params | fixed, lightgbm.Dataset(split.train_x, split.train_y), keep_training_booster=True)
    predictions = model.predict(split.validation_x, num_threads=1)
    return _compute_loss(np.c_[1 - predictions, predictions] if objective == "binary" else predictions, split)


def _train_torch_network(params: Params) -> float:
    import torch
    from torch import nn

    split, width = _load_split("digits"), params["width"]
    x, y = torch.tensor(split.train_x, dtype=torch.float32), torch.tensor(split.train_y)
    with torch.random.fork_rng(devices=[]):  # Some samplers draw from the global generator.
        torch.default_generator.manual_seed(0)
        activation = getattr(nn, params["activation"])()
        network = nn.Sequential(nn.Linear(64, width), activation, nn.Dropout(params["dropout"]), nn.Linear(width, 10))
        optimizer = torch.optim.SGD(network.parameters(), **{k: params[k] for k in ("lr", "momentum", "weight_decay")})
        for rows in torch.randint(len(x), (25, params["batch_size"])):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
            optimizer.step()
    logits = network.eval()(torch.tensor(split.validation_x, dtype=torch.float32))
    return _compute_loss(logits.softmax(dim=1).detach().numpy(), split)


def _train_pca_neighbors(params: Params) -> float:
    split = _load_split("digits")
    _, singular_values, components = _decompose_digits()
    projection = (components.T / singular_values ** params["whitening"])[:, : params["n_components"]]
    model = neighbors.KNeighborsClassifier(
        params["n_neighbors"], weights=lambda distances: (distances + 1e-9) ** -params["distance_power"]
    ).fit(split.train_x @ projection, split.train_y)
    return _compute_loss(model.predict_proba(split.validation_x @ projection), split)


@cache
def _decompose_digits() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    x = _load_split("digits").train_x
    left, singular_values, components = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    return left, singular_values + 1e-9, components


Objective = tuple[Callable[[Params], float], dict[str, BaseDistribution]]

DEVELOPMENT_OBJECTIVES: dict[str, Objective] = {
    "svc_digits": (
        partial(_train_estimator, svm.SVC, "digits", "predict"),
        {"C": _log(1e-2, 1e3), "gamma": _linear(1e-4, 10), "tol": _log(1e-4, 1)},
    ),
    "lightgbm_diabetes": (
        partial(_train_lightgbm, "diabetes", "regression"),
        {
            "learning_rate": _log(1e-3, 1),
            "num_iterations": Int(5, 60),
            "num_leaves": Int(2, 32),
            "min_data_in_leaf": Int(2, 80),
            "bagging_fraction": Float(0.2, 1),
            "feature_fraction": Float(0.2, 1),
            "lambda_l2": _log(1e-4, 100),
        },
    ),
    "mlp_cancer": (
        partial(
            _train_estimator, neural_network.MLPClassifier, "breast_cancer", "predict_proba", max_iter=5, random_state=0
        ),
        {
            "learning_rate_init": _linear(1e-5, 1),
            "alpha": _log(1e-6, 10),
            "hidden_layer_sizes": Int(4, 64, log=True),
            "batch_size": Int(32, 200),
            "beta_1": Float(0.5, 0.99),
            "activation": Categorical(["relu", "tanh", "logistic"]),
        },
    ),
    "sgd_diabetes": (
        partial(
            _train_estimator,
            linear_model.SGDRegressor,
            "diabetes",
            "predict",
            penalty="elasticnet",
            loss="huber",
            max_iter=10,
            random_state=0,
        ),
        {
            "alpha": _log(1e-6, 10),
            "l1_ratio": Float(0, 1),
            "eta0": _log(1e-5, 1),
            "power_t": Float(0, 1),
            "epsilon": _linear(1e-3, 10),
        },
    ),
    "tree_digits": (
        partial(_train_estimator, tree.DecisionTreeClassifier, "digits", "predict", random_state=0),
        {
            "max_depth": Int(1, 15),
            "min_samples_split": Int(2, 40),
            "min_samples_leaf": Int(1, 30),
            "max_features": Float(0.05, 1),
            "ccp_alpha": _log(1e-5, 0.3),
            "criterion": Categorical(["gini", "entropy"]),
        },
    ),
    "kernel_ridge_diabetes": (
        partial(_train_estimator, kernel_ridge.KernelRidge, "diabetes", "predict"),
        {
            "alpha": _log(1e-5, 1e3),
            "gamma": _log(1e-5, 10),
            "kernel": Categorical(["rbf", "laplacian", "poly"]),
            "coef0": Float(0, 3),
        },
    ),
}
HELD_OUT_OBJECTIVES: dict[str, Objective] = {
    "svr_diabetes": (
        partial(_train_estimator, svm.SVR, "diabetes", "predict", max_iter=3000),
        {"C": _linear(1e-2, 100), "gamma": _log(1e-5, 10), "epsilon": _log(1e-3, 2)},
    ),
    "lightgbm_cancer": (
        partial(_train_lightgbm, "breast_cancer", "binary"),
        {
            "learning_rate": _log(1e-3, 1),
            "num_iterations": Int(5, 50),
            "max_depth": Int(1, 8),
            "min_data_in_leaf": Int(2, 60),
            "bagging_fraction": Float(0.3, 1),
            "feature_fraction": Float(0.1, 1),
            "lambda_l1": _log(1e-6, 10),
            "min_gain_to_split": Float(0, 5),
        },
    ),
    "torch_digits": (
        _train_torch_network,
        {
            "lr": _log(1e-3, 10),
            "momentum": Float(0, 0.99),
            "weight_decay": _linear(1e-6, 0.1),
            "dropout": Float(0, 0.7),
            "width": Int(8, 96, log=True),
            "batch_size": Int(8, 64, log=True),
            "activation": Categorical(["ReLU", "Tanh", "Sigmoid"]),
        },
    ),
    "logistic_cancer": (
        partial(
            _train_estimator,
            linear_model.LogisticRegression,
            "breast_cancer",
            "predict_proba",
            solver="saga",
            max_iter=40,
            random_state=0,
        ),
        {
            "C": _linear(1e-3, 100),
            "l1_ratio": Float(0, 1),
            "tol": _log(1e-5, 1),
            "class_weight": Categorical([None, "balanced"]),
        },
    ),
    "boosting_diabetes": (
        partial(_train_estimator, ensemble.GradientBoostingRegressor, "diabetes", "predict", random_state=0),
        {
            "learning_rate": _log(1e-3, 1),
            "n_estimators": Int(3, 20),
            "max_depth": Int(1, 6),
            "min_samples_leaf": Int(1, 50),
            "subsample": Float(0.2, 1),
            "max_features": Float(0.1, 1),
        },
    ),
    "neighbors_digits": (
        _train_pca_neighbors,
        {
            "n_components": Int(2, 50),
            "whitening": Float(0, 1.5),
            "n_neighbors": Int(1, 50),
            "distance_power": Float(0, 30),
        },
    ),
}
