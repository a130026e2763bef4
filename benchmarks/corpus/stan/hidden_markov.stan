data {
  int N;
  array[N] int count;
}
parameters {
  ordered[2] log_rate;
  simplex[2] start;
  array[2] simplex[2] moves;
}
model {
  matrix[2, N] emission;
  for (state in 1:2) {
    for (n in 1:N) emission[state, n] = poisson_log_lpmf(count[n] | log_rate[state]);
    moves[state] ~ dirichlet([3, 3]);
  }
  log_rate ~ normal([-2, 2], 1);
  start ~ dirichlet([1, 10]);
  target += hmm_marginal(emission, [moves[1]', moves[2]'], start);
}
