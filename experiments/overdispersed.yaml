# Any of the count models can be calibrated: this is the one with beta-binomial answering.
model: overdispersed
priors: sapa
respondents: 2000
simulations: 1000
reference: 20
approaches:
  numpyro: {expect: faithful}
