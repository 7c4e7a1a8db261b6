"""Tune kernel ridge regression on synthetic data with ArchimedesSampler. This example does not need torch."""

import numpy as np
import optuna

from aoa import ArchimedesSampler

TRIAL_COUNT = 40

rng = np.random.default_rng(0)
inputs = rng.uniform(-3, 3, (300, 2))
targets = np.sin(2 * inputs[:, 0]) * inputs[:, 1] + 0.2 * rng.standard_normal(300)
distances = np.linalg.norm(inputs[:, None] - inputs, axis=-1)
folds = np.arange(300) % 5


def cross_validate(trial: optuna.Trial) -> float:
    ridge = trial.suggest_float("ridge", 1e-6, 100, log=True)
    scaled = distances / trial.suggest_float("length", 0.01, 100, log=True)
    if trial.suggest_categorical("kernel", ["exponential", "rational"]) == "exponential":
        kernel = np.exp(-(scaled ** trial.suggest_float("power", 0.5, 2)))
    else:
        kernel = (1 + scaled**2) ** -trial.suggest_int("order", 1, 8)

    errors = []
    for fold in range(5):
        train, test = folds != fold, folds == fold
        weights = np.linalg.solve(kernel[train][:, train] + ridge * np.eye(train.sum()), targets[train])
        errors.append(np.mean((kernel[test][:, train] @ weights - targets[test]) ** 2))
        trial.report(np.mean(errors), fold)  # The sampler learns from pruned trials too.
        if trial.should_prune():
            raise optuna.TrialPruned
    return float(np.mean(errors))


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=ArchimedesSampler(seed=0, n_trials=TRIAL_COUNT))
    study.optimize(cross_validate, n_trials=TRIAL_COUNT)
    print(f"Mean squared error {study.best_value:.4f} (the noise alone gives about 0.04) with {study.best_params}")
