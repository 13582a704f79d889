"""Find a few predictive genes among thousands, adjusting for age and sex, which are never penalised."""

import matplotlib.pyplot as plt
import numpy as np

import linmod

rng = np.random.default_rng(0)
n, genes = 300, 2000
names = ["age", "sex", *(f"gene {j}" for j in range(genes))]
activity = rng.normal(size=(n, genes))
age, sex = rng.uniform(30, 80, n), rng.integers(2, size=n)
risk = 0.05 * (age - 55) + 0.5 * sex + activity[:, :5] @ [2, -2, 1.5, -1.5, 1]
X = np.column_stack([age, sex, activity * rng.lognormal(0, 2, genes)])  # each gene has units of its own
ill = risk + rng.logistic(size=n) > 0

lasso = linmod.LogisticRegression(l1_ratio=1, standardize=True, penalty_factor={0: 0, 1: 0})
model = linmod.PathCV(lasso, cv=10, cv_rule="1se").fit(X[:240], ill[:240])

print(f"alpha: {model.alpha_min_:.3g} has the least deviance, and {model.alpha_1se_:.3g} is within one standard error")
print("kept:", ", ".join(names[j] for j in np.flatnonzero(model.coef_)))
print(f"accuracy on new patients: {model.score(X[240:], ill[240:]):.2f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
linmod.plot.cv(model, left)
per_deviation = model.path_._replace(coefs=model.path_.coefs * X[:240].std(0))  # so that genes compare
linmod.plot.path(per_deviation, right, labels=7, feature_names=names).set_ylabel("coefficient per standard deviation")
figure.savefig("biomarkers.png")
print("The picture is in biomarkers.png.")
