# A right Stan program beside one with a rate given as a scale. The generator is in Stan too.
name: stan_calibrate
study:
  generator: generator.stan
  table: {N: 12}
approaches:
  right: {adapter: stan, options: {model: waiting.stan}, expect: faithful}
  rate_as_scale: {adapter: stan, options: {model: rate_as_scale.stan}, expect: biased}
