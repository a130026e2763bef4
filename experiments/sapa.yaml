# The real SAPA survey. Its layout is the default one.
data:
  path: sapa.tab
  items: "q_*"
  source: >-
    The SAPA data (Condon and Revelle, CC0) are at https://doi.org/10.7910/DVN/SD7SVE.
    Download the response table as tab-separated text, and save it as experiments/sapa.tab.
