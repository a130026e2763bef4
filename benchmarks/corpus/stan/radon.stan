data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> county;
  vector[N] upstairs;
  vector[N] y;
}
parameters {
  vector[2] mean_;
  vector<lower=0>[2] spread;
  matrix[J, 2] z;
  real<lower=0> noise;
}
model {
  vector[J] level = mean_[1] + spread[1] * z[:, 1];
  vector[J] slope = mean_[2] + spread[2] * z[:, 2];
  mean_ ~ normal(0, 10);
  spread ~ std_normal();
  to_vector(z) ~ std_normal();
  noise ~ lognormal(0, 0.3);
  y ~ normal(level[county] + slope[county] .* upstairs, noise);
}
