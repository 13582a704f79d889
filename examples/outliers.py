"""Four robust fits of a line, under outliers in y and in X. It needs matplotlib, and saves outliers.png."""

import numpy as np
from matplotlib.figure import Figure

import linmod

models = {
    "least squares": linmod.LinearRegression(),
    "Huber": linmod.HuberRegressor(),
    "median": linmod.QuantileRegressor(alpha=0),
    "RANSAC": linmod.RANSACRegressor(random_state=0),
    "Theil-Sen": linmod.TheilSenRegressor(random_state=0),
}
rng = np.random.default_rng(0)
x = np.sort(rng.uniform(0, 5, 200))
y = 1 + 2 * x + 0.5 * rng.normal(size=200)
wrong = (x > 3) & (rng.random(200) < 0.3)
cases = {"outliers in y": (x, y - 15 * wrong), "outliers in X": (x + 20 * wrong, y)}

figure = Figure((10, 4), layout="constrained")
for axes, (title, (inputs, targets)) in zip(figure.subplots(1, 2), cases.items(), strict=True):
    axes.scatter(inputs, targets, s=8, color="grey")
    axes.set(title=title, xlabel="x", ylabel="y", ylim=(targets.min() - 1, targets.max() + 3))
    for name, model in models.items():
        start, end = model.fit(inputs[:, None], targets).predict([[0], [inputs.max()]])
        slope = (end - start) / inputs.max()
        axes.plot([0, inputs.max()], [start, end], label=f"{name}: slope {slope:.2f}")
        print(f"{title}: {name} finds a slope of {slope:.2f}, for 2")
    axes.legend()
figure.savefig("outliers.png")
