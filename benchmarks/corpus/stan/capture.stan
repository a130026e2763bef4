data {
  int animals;
  int visits;
  array[animals, visits] int<lower=0, upper=1> seen;
}
parameters {
  real<lower=0, upper=1> present;
  real<lower=0, upper=1> detected;
}
model {
  for (history in seen) {
    real if_present = log(present) + bernoulli_lpmf(history | detected);
    target += sum(history) > 0 ? if_present : log_sum_exp(if_present, log1m(present));
  }
}
