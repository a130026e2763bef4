// Waiting times with a gamma prior on their rate.
data {
  int N;
  vector<lower=0>[N] wait;
}
parameters {
  real<lower=0> rate;
}
model {
  rate ~ gamma(4, 2);
  wait ~ exponential(rate);
}
generated quantities {
  vector[N] log_lik;
  for (n in 1:N) log_lik[n] = exponential_lpdf(wait[n] | rate);
  array[N] real wait_rep = exponential_rng(rep_vector(rate, N));
}
