# Is the model that `fit` uses for a fixed order of items computed rightly?
name: breakoff
seed: 1
study:
  model: breakoff.py:model
  generator: breakoff.py:simulate
min_simulations: 200
approaches:
  nuts: {expect: faithful}
