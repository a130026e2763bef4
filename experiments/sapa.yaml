# The real SAPA survey.
survey: {items_per_page: "18x4,25x10", stop_page: 4}
data:
  path: sapa.tab
  items: "q_*"
  source: >-
    The SAPA data (Condon and Revelle, CC0) are at https://doi.org/10.7910/DVN/SD7SVE.
    Download the response table as tab-separated text, and save it as experiments/sapa.tab.
