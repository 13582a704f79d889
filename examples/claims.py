"""Model the frequency of insurance claims, with each policy's time at risk and errors clustered by broker."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import linmod

rng = np.random.default_rng(0)
n = 20_000
broker = rng.integers(80, size=n)
policies = pd.DataFrame(
    {
        "young driver": rng.random(n) < 0.2,
        "urban": rng.random(n) < (broker + 1) / 80,
        "vehicle age": rng.integers(15, size=n),
        "log power": rng.normal(0, 0.3, n),
        "years insured": rng.uniform(0.1, 1, n),
    }
)
rate = np.exp(-1.5 + policies.iloc[:, :4].astype(float) @ [0.5, 0.3, -0.02, 0.4] + rng.normal(0, 0.4, 80)[broker])
claims = rng.poisson(rate * policies["years insured"])

model = linmod.PoissonRegressor(alpha=0, exposure_feature="years insured").fit(policies, claims)
print(linmod.summary(model, policies, claims), end="\n\n")
# A broker's clients are alike, so the errors above are too small.
print(clustered := linmod.summary(model, policies, claims, cov_type="cluster", groups=broker), end="\n\n")
print("Rate ratios:", np.exp(clustered.to_frame()[["coef", "conf_low", "conf_high"]]).round(2), sep="\n")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
linmod.plot.coefficients(clustered, left)
linmod.plot.residuals(model, policies, claims, right)
figure.savefig("claims.png")
print("The picture is in claims.png.")
