// Wrong: Stan's exponential takes a rate, and this gives it a scale.
data {
  int N;
  vector<lower=0>[N] wait;
}
parameters {
  real<lower=0> rate;
}
model {
  rate ~ gamma(4, 2);
  wait ~ exponential(1 / rate);
}
