# The main job at full length.
seed: 1
priors: sapa
respondents: 23680
simulations: 1000
approaches:
  numpyro: {expect: faithful}
  pymc_marginal: {expect: faithful}
  pymc_discrete: {subsample: 100, simulations: 40}
  weibull: {subsample: 100, simulations: 20}
