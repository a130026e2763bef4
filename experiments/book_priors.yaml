# The priors as published. Their posteriors have several modes, thin ridges and Cauchy tails.
seed: 1
priors: book
respondents: 23680
simulations: 1000
approaches:
  reference: {expect: faithful}
  numpyro: {expect: faithful}
  pymc_marginal: {expect: faithful}
  numpyro_stock: {adapter: numpyro, sampler: numpyro_nuts, simulations: 100}
  pymc_stock: {adapter: pymc_marginal, sampler: pymc_nuts, simulations: 100}
  reference_200: {adapter: reference, subsample: 200, expect: faithful}
  numpyro_200: {adapter: numpyro, subsample: 200, expect: faithful}
  pymc_marginal_200: {adapter: pymc_marginal, subsample: 200, expect: faithful}
