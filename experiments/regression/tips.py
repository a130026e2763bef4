"""Three regressions of restaurant tips."""

import numpy as np
import pandas as pd
import pymc as pm


def simulated_table(rows=244):
    rng = np.random.default_rng(1)
    size = rng.integers(1, 7, rows)
    bill = np.exp(rng.normal(2.4 + 0.15 * size, 0.3))
    return {
        "total_bill": bill,
        "sex": rng.choice(["Female", "Male"], rows),
        "smoker": rng.choice(["Yes", "No"], rows),
        "time": rng.choice(["Dinner", "Lunch"], rows),
        "size": size,
        "tip": np.exp(rng.normal(0.3 + 0.03 * bill + 0.05 * size, 0.3)),
    }


def indicator(column, yes, no):
    coded = pd.Series(column).str.lower().map({yes: 1.0, no: 0.0})
    if coded.isna().any():
        raise ValueError(f"every value should be '{yes}' or '{no}'")
    return coded.to_numpy()


def linear_mean(total_bill, sex, smoker, time, size):
    predictors = {
        "bill": total_bill,
        "female": indicator(sex, "female", "male"),
        "smoker": indicator(smoker, "yes", "no"),
        "dinner": indicator(time, "dinner", "lunch"),
        "size": size,
    }
    effects = [pm.Normal(name, 0, 10) * values for name, values in predictors.items()]
    return pm.Normal("intercept", 0, 10) + sum(effects)


def of_tip(tip, total_bill, sex, smoker, time, size):
    with pm.Model() as model:
        mean = linear_mean(total_bill, sex, smoker, time, size)
        pm.Normal("tip", mean, pm.HalfNormal("sigma", 10), observed=tip)
    return model


def of_log_tip(tip, total_bill, sex, smoker, time, size):
    return of_tip(np.log(tip), total_bill, sex, smoker, time, size)


def with_person_effects(tip, total_bill, sex, smoker, time, size):
    """With one row a person, a person's effect can't be told from the noise."""
    with pm.Model() as model:
        person = pm.Normal("person", 0, pm.HalfNormal("sigma_person", 10), shape=len(tip))
        mean = linear_mean(total_bill, sex, smoker, time, size) + person
        pm.Normal("tip", mean, pm.HalfNormal("sigma", 10), observed=np.log(tip))
    return model
