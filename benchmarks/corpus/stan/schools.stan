data {
  int J;
  vector[J] effect;
  vector<lower=0>[J] error;
}
parameters {
  real centre;
  real<lower=0> spread;
  vector[J] z;
}
transformed parameters {
  vector[J] school = centre + spread * z;
}
model {
  centre ~ normal(0, 5);
  spread ~ cauchy(0, 5);
  z ~ std_normal();
  effect ~ normal(school, error);
}
