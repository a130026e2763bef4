"""After the kinds in Bambi's gallery, with its default priors unless it says otherwise."""

import bambi as bmb
import numpy as np
import pandas as pd

from benchmarks.corpus.cases import case, cycle, noise

X = noise(48)
TOWNS = np.array(list("ABCDEF"))[cycle(6, 48)]


@case(
    1,
    "Bambi: logistic regression",
    age=45 + 12 * X,
    party=TOWNS[cycle(2, 48)],
    vote=np.where(noise(48, seed=1) > 0, "left", "right"),
)
def vote_intention(df):
    return bmb.Model("vote['left'] ~ party + scale(age)", df, family="bernoulli")


@case(1, "Bambi: robust linear regression", x=X, y=1 + 2 * X + noise(48, seed=1))
def robust_line(df):
    return bmb.Model("y ~ x", df, family="t")


@case(
    2,
    "Bambi: categorical outcomes",
    length=X,
    food=np.array(["fish", "snail", "other"])[cycle(3, 48)],
)
def food_choice(df):
    return bmb.Model("food ~ length", df, family="categorical")


@case(
    2,
    "Bambi: hierarchical logistic regression",
    player=TOWNS[:12],
    year=cycle(12, 12) / 12,
    hits=10 + cycle(7, 12),
    tries=np.full(12, 50),
)
def batting(df):
    return bmb.Model("p(hits, tries) ~ year + (1 | player)", df, family="binomial")


@case(
    3,
    "Bambi: ordinal regression",
    x=X,
    answer=pd.Categorical(
        np.array(["no", "maybe", "yes", "surely"])[cycle(4, 48)],
        ["no", "maybe", "yes", "surely"],
        ordered=True,
    ),
)
def stopping_ratio(df):
    return bmb.Model("answer ~ 0 + x", df, family="sratio")


@case(
    3,
    "Bambi: negative binomial regression",
    maths=X,
    course=TOWNS[cycle(3, 48)],
    absent=cycle(9, 48),
)
def absences(df):
    return bmb.Model("absent ~ 0 + course + scale(maths)", df, family="negativebinomial")


@case(
    4,
    "Bambi: polynomial regression",
    t=np.linspace(0, 2, 48),
    height=50 - 5 * np.linspace(0, 2, 48) ** 2 + noise(48),
)
def falling_ball(df):
    return bmb.Model("height ~ poly(t, 2)", df)


@case(4, "Bambi: zero inflated models", "N(0, 1) coefficients", people=X, caught=cycle(4, 48))
def fishing(df):
    priors = dict.fromkeys(("Intercept", "people"), bmb.Prior("Normal", mu=0, sigma=1))
    return bmb.Model("caught ~ people", df, family="zero_inflated_poisson", priors=priors)


@case(
    5,
    "Bambi: count regression with variable exposure",
    treated=cycle(2, 48),
    days=1 + cycle(3, 48),
    trapped=cycle(8, 48),
)
def exposure(df):
    return bmb.Model("trapped ~ treated + offset(np.log(days))", df, family="poisson")


@case(
    5,
    "Bambi: multiple linear regression",
    a=X,
    b=noise(48, seed=1),
    sex=TOWNS[cycle(2, 48)],
    drugs=np.exp(noise(48, seed=2)),
)
def personality(df):
    return bmb.Model("np.log(drugs) ~ a * b + sex", df)
