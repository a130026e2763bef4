data {
  int N;
  vector<lower=0>[N] y;
}
parameters {
  real<lower=0> shape, scale;
}
model {
  shape ~ lognormal(0, 1);
  scale ~ lognormal(0, 1.5);
  y ~ gamma(shape, 1 / scale);
}
