# Which of the drop-out models can be told apart, on surveys that look like SAPA?
name: model_recovery
seed: 1
respondents: [200, 2000, 23680]
priors:            # the `sapa` priors, and Weibull laws that a real survey might have
  theta: Beta(3, 17)
  omega: Beta(12, 4)
  beta0: Normal(4.6, 0.5)
  beta1: Normal(-0.1, 0.05)
  psi: Beta(60, 1.5)
  hazard: Beta(3, 17)
  shift: Normal(0, 0.5)
  rho: Beta(2, 50)
  a: Uniform(0.5, 2)     # shape; 1 is the geometric law
  b: Uniform(3, 12)      # scale, in pages
compare:
  models: [model1, model2, model3, weibull, free_hazard, overdispersed]
  recovery: 180    # data sets of each size
