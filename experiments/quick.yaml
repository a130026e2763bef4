# The main job in a few minutes. The slow approaches get small subsamples and few simulations.
seed: 1
priors: sapa
respondents: 23680
simulations: 400
approaches:
  numpyro: {expect: faithful}
  pymc_marginal: {expect: faithful}
  numpyro_stock: {adapter: numpyro, sampler: numpyro_nuts, simulations: 30}
  pymc_stock: {adapter: pymc_marginal, sampler: pymc_nuts, simulations: 30}
  pymc_discrete: {subsample: 100, simulations: 4}
  weibull: {subsample: 100, simulations: 6, warmup: 200, draws: 200}
