data {
  int T;
  array[T] real y;
  real first_sd;
}
parameters {
  real level;
  real<lower=0> floor_;
  real<lower=0, upper=1> shock;
  real<lower=0, upper=1 - shock> memory;
}
model {
  real spread = first_sd;
  level ~ std_normal();
  floor_ ~ exponential(1);
  for (t in 1:T) {
    y[t] ~ normal(level, spread);
    spread = sqrt(floor_ + shock * square(y[t] - level) + memory * square(spread));
  }
}
