data {
  int N;
  int K;
  matrix[N, K] x;
  vector<lower=0, upper=1>[N] share;
}
parameters {
  vector[K] w;
  real<lower=0> precision;
}
model {
  target += std_normal_lpdf(w) + lognormal_lpdf(precision | 3, 1);
  target += beta_proportion_lpdf(share | inv_logit(x * w), precision);
}
