# A calibration experiment. Run it with:  sbc-dropout run THIS_FILE
# The report goes to reports/NAME/index.html. Running it again fits only what is new.

# name: my-experiment       # default: this file's name
seed: 1

# survey:                   # default: SAPA's 14 pages, with an instructed stop after page 4
#   items_per_page: [5, 7, 4]
#   stop_page: null

priors: sapa                # sapa, book, or your own: {theta: "Beta(3, 17)", beta1: "Normal(0, 1)"}
respondents: 23680
# simulations: 400          # default: as many as each verdict needs
# reference: 40             # how many simulations are also compared with the reference posterior

# label: settings. The adapter defaults to the label.
# Adapters: numpyro, pymc_marginal, pymc_discrete, weibull, weibull_marginal, pymc_auto, jags,
# reference, or a function of yours.
approaches:
  numpyro: {expect: faithful}   # exit status 1 if the verdict is another
  pymc_marginal: {}
  # Those two run our tuned sampler. Others: pymc_nuts, numpyro_nuts, vi, laplace, pathfinder, smc.
  # pymc_stock: {adapter: pymc_marginal, sampler: pymc_nuts, simulations: 40}
  # pymc_discrete: {subsample: 200, simulations: 40, options: {step: gibbs}}
  # mine: {adapter: "my_fit.py:fit", timeout: 60}
  #   where fit(data, *, seed) reads data["answered"], one count a person, and returns
  #   {"theta": ..., "omega": ..., "beta0": ..., "beta1": ...}, each an array (chain, draw)
