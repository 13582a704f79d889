"""Bayesian linear regression, with the precisions of the noise and the weights set by MacKay's (1992) updates."""

import math
from typing import NamedTuple

import numpy as np

from linmod import _backend
from linmod._core.memory import check_room
from linmod._core.threads import checkpoint
from linmod._core.typing import Array
from linmod._solvers.direct import LeastSquares
from linmod._solvers.factors import EPS, equilibrate, r_factor
from linmod._solvers.roots import reduced_rows
from linmod._solvers.spectrum import Spectrum


class Gamma(NamedTuple):
    """The prior on a precision."""

    shape: float
    rate: float

    def update(self, degrees: Array | float, squares: Array | float) -> Array:
        """The precision of so many values with this sum of squares."""
        return np.minimum(
            np.maximum((degrees + 2 * self.shape) / np.maximum(squares + 2 * self.rate, 1e-150), 1e-150), 1e150
        )

    def log_density(self, precision: Array | float) -> float:
        return float(np.sum(self.shape * np.log(precision) - self.rate * precision))


class Settings(NamedTuple):
    noise: Gamma
    weights: Gamma
    tol: float
    max_iter: int
    scored: bool  # whether the evidence is wanted

    def log_evidence(self, n: float, noise: float, precisions: Array | float, misfit: float, log_ratio: float) -> float:
        """`misfit` is noise |r|² + w' precisions w; `log_ratio` is the log of det(posterior / prior precision)."""
        likelihood = (n * math.log(noise / (2 * math.pi)) - misfit - log_ratio) / 2
        return likelihood + self.noise.log_density(noise) + self.weights.log_density(precisions)

    def is_settled(self, coef: Array, last: Array | None) -> bool:
        """`tol` is absolute while the coefficients sum to between 1 and 1000, and relative beyond."""
        size = np.abs(coef).sum()
        return last is not None and bool(np.abs(coef - last).sum() <= self.tol * min(max(1, size / 1000), size))


class Posterior(NamedTuple):
    coef: Array
    covariance: Array
    noise: float
    precisions: Array | float
    scores: list[float]
    n_iter: int
    converged: bool


def _first_noise(problem: LeastSquares) -> float:
    return 1 / (float(problem.targets.variance[0]) or EPS)


def _first_precision(of_data: Array) -> Array:
    """1, unless that would outweigh the data so far as to hold the weights at 0 for good."""
    return np.where((of_data > 0) & (of_data < 1e-5), of_data, 1.0)


def bayesian_ridge(
    problem: LeastSquares, settings: Settings, noise: float | None, precision: float | None
) -> Posterior:
    """All weights share one precision, so in the basis of singular vectors every step is diagonal."""
    p = problem.X.shape[1]
    check_room("sigma_", (p, p), 8)
    spectrum, n = Spectrum(problem), problem.targets.total_weight
    squares, z, V = spectrum.squares, spectrum.projections[:, 0], spectrum.right()
    noise = noise or _first_noise(problem)
    precision = precision or float(_first_precision(noise * squares.sum() / p))
    scores, last, settled = [], None, False
    for n_iter in range(settings.max_iter + 1):
        checkpoint()
        posterior = noise * squares + precision
        rotated = noise * np.sqrt(squares) * z / posterior
        coef, size, error = V @ rotated, rotated @ rotated, spectrum.rest[0] + ((z * precision / posterior) ** 2).sum()
        if settings.scored:
            log_ratio = np.log(posterior / precision).sum()
            scores.append(settings.log_evidence(n, noise, precision, noise * error + precision * size, log_ratio))
        if settled or n_iter == settings.max_iter:
            break
        degrees = (noise * squares / posterior).sum()
        precision, noise = (
            float(settings.weights.update(degrees, size)),
            float(settings.noise.update(n - degrees, error)),
        )
        settled, last = settings.is_settled(coef, last), coef
    if len(squares) == p:
        covariance = (V / posterior) @ V.T
    else:
        covariance = (V * (1 / posterior - 1 / precision)) @ V.T
        covariance.flat[:: p + 1] += 1 / precision
    return Posterior(coef, covariance, noise, precision, scores, n_iter, settled)


def relevance_determination(problem: LeastSquares, settings: Settings, threshold: float) -> Posterior:
    """Each weight has a precision of its own, and is dropped when that passes `threshold`."""
    n, p = problem.targets.total_weight, problem.X.shape[1]
    if problem.tall:
        R, z, rest = problem.root.R, problem.root.z[:, 0], problem.root.rest[0]
    else:
        rows = reduced_rows(problem.design, problem.targets, problem.centred)
        R, z, rest = rows[:, :p], rows[:, p], 0.0
    noise = _first_noise(problem)
    precisions = _first_precision(noise * (R**2).sum(0))
    kept, scores, last, settled = np.arange(p), [], None, False
    for n_iter in range(settings.max_iter + 1):
        checkpoint()
        final = settled or n_iter == settings.max_iter or not len(kept)
        prior = np.sqrt(precisions[kept])
        A = R[:, kept] * (noise**0.5 / prior)
        scaled, degrees, log_ratio, covariance = _standard_posterior(A, noise**0.5 * z, final)
        coef = np.zeros(p)
        coef[kept] = scaled / prior
        error = rest + ((z - R @ coef) ** 2).sum()
        if settings.scored:
            scores.append(settings.log_evidence(n, noise, precisions[kept], noise * error + scaled @ scaled, log_ratio))
        if final:
            break
        precisions[kept] = settings.weights.update(degrees, coef[kept] ** 2)
        noise = float(settings.noise.update(n - degrees.sum(), error))
        kept, coef[precisions >= threshold] = np.flatnonzero(precisions < threshold), 0
        settled, last = settings.is_settled(coef, last), coef
    return Posterior(
        coef, covariance / prior / prior[:, None], noise, precisions, scores[1:], n_iter, settled or not len(kept)
    )


def _standard_posterior(A: Array, z: Array, with_covariance: bool) -> tuple[Array, Array, float, Array]:
    """For z = A w + noise with unit variances: w's mean, how far the data determine each entry, and log det(I + A'A).

    It factorises whichever of A'A and A A' is smaller.
    """
    rows, columns = A.shape
    if not A.size:
        return np.zeros(columns), np.zeros(columns), 0.0, np.eye(columns)
    lapack, B = _backend.linalg.lapack, A if columns <= rows else A.T
    scaled, scale = equilibrate(B.T @ B, 1.0)
    T, failed = lapack.dpotrf(scaled, overwrite_a=True)
    if failed or T.diagonal().min() < 1e-4:
        T = r_factor(np.vstack([B, np.eye(len(scale))]) / scale)
    log_det = 2 * float(np.log(np.abs(T.diagonal()) * scale).sum())
    half = lapack.dtrtri(T, overwrite_c=True)[0] / scale[:, None]  # the inverse is half half'
    if columns <= rows:
        covariance = half @ half.T if with_covariance else np.empty(0)
        return half @ (z @ A @ half), np.maximum(1 - (half**2).sum(1), 0), log_det, covariance
    explained = B @ half
    covariance = np.eye(columns) - explained @ explained.T if with_covariance else np.empty(0)
    return explained @ (z @ half), (explained**2).sum(1), log_det, covariance
