# The main job at full length: five statements of the model, under their samplers and ours.
seed: 1
priors: sapa
respondents: 23680
simulations: 1000
approaches:
  numpyro: {expect: faithful}
  numpyro_stock: {adapter: numpyro, sampler: numpyro_nuts, simulations: 200}
  pymc_marginal: {expect: faithful}
  pymc_stock: {adapter: pymc_marginal, sampler: pymc_nuts, simulations: 200}
  stan: {simulations: 200, expect: faithful}
  pymc_discrete:
    subsample: 100
    simulations: 40
    timings:   # long enough to measure an ESS
      - {subsample: 50, draws: 5000}
      - {subsample: 200, draws: 5000, simulations: 2}
  pymc_gibbs:   # the same model as pymc_discrete
    adapter: pymc_discrete
    options: {step: gibbs}
    subsample: 100
    simulations: 40
    timings:
      - {subsample: 2000}
      - {subsample: 8000, simulations: 2}
  weibull:
    subsample: 100
    simulations: 20
    timings:
      - {subsample: 25, simulations: 2}
      - {subsample: 25, draws: 5000, simulations: 2}
