# Two published implementations that are off by one page, each beside its corrected version,
# and the Weibull stand-in beside the same model summed out.
seed: 1
priors: sapa
respondents: 200
simulations: 40
approaches:
  pymc_book: {adapter: pymc_discrete, options: {step: gibbs}, expect: faithful}
  pymc_blog: {adapter: pymc_discrete, options: {step: gibbs, page_rule: blog}, expect: biased}
  jags_book: {adapter: jags, expect: faithful}
  jags_script: {adapter: jags, options: {page_rule: script}, expect: biased}
  weibull: {simulations: 10}
  weibull_marginal: {}
