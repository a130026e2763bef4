data {
  int N;
}
generated quantities {
  real rate = gamma_rng(4, 2);
  array[N] real wait = exponential_rng(rep_vector(rate, N));
}
