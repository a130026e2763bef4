# An analysis of SIMULATED responses. The file was written by:
#   sbc-dropout simulate --wide --respondents 600 --pages 4x5 --stop-page 2 --set theta=0.25 \
#     --set omega=0.4 --set beta0=3 --set beta1=-0.2 --out experiments/simulated_responses.csv
survey: {items_per_page: [4, 4, 4, 4, 4], stop_page: 2}
data:
  path: simulated_responses.csv
  items: "q_*"
  source: "Simulated data, with θ 0.25, ω 0.4, β₀ 3 and β₁ −0.2."
posterior_sbc:
  simulations: 100
  approaches: [numpyro]
