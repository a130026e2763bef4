# The four approaches in a few minutes. The slow two get small subsamples and few simulations.
seed: 1
priors: sapa
respondents: 23680
simulations: 400
approaches:
  numpyro: {expect: faithful}
  pymc_marginal: {expect: faithful}
  pymc_discrete: {subsample: 100, simulations: 8}
  weibull: {subsample: 100, simulations: 6, warmup: 200, draws: 200}
