# simuk's own loop beside ours, and PyMC's automatic marginalisation.
# Needs the extras `simuk` and `auto`.
seed: 1
priors: sapa
respondents: 200
simulations: 200
simuk: {simulations: 20}
approaches: [numpyro, pymc_marginal, pymc_auto]
