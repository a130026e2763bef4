# One regression, stated in two frameworks, beside mean-field VI and a planted bug.
name: regression_calibrate
seed: 1
study:
  model: sales.py:in_pymc
  table: sales.py:simulated_table   # or the path of a file with `temperature` and `sales`
approaches:
  pymc: {adapter: pymc_nuts, expect: faithful}
  numpyro: {adapter: numpyro_nuts, options: {model: sales.py:in_numpyro}, expect: faithful}
  mean_field: {adapter: vi}
  variance_as_sd:
    adapter: numpyro_nuts
    options: {model: sales.py:variance_as_sd}
    expect: biased
