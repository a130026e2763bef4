# One model in two parametrisations. NUTS can't enter the centred one's funnel.
name: eight_schools
seed: 1
study:
  model: schools.py:centred
  table:
    effect: [28.0, 8, -3, 7, -1, 1, 18, 12]
    error: [15.0, 10, 16, 11, 9, 11, 10, 18]
simulations: 500
reference_approach: non_centred
approaches:
  non_centred: {adapter: pymc_nuts, options: {model: schools.py:non_centred}, expect: faithful}
  non_centred_numpyro:
    adapter: numpyro_nuts
    options: {model: schools.py:non_centred_numpyro}
    expect: faithful
  centred: {adapter: pymc_nuts, expect: [biased, unconverged]}
