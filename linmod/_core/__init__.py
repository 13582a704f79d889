"""What every estimator shares: parameters, input checks, threads and the scikit-learn protocol."""
