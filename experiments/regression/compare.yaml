# Three models of restaurant tips, compared on the scale of the tip.
name: regression_compare
seed: 1
compare:
  # For your own data, give the path of a file with total_bill, tip, sex, smoker, time and size.
  table: tips.py:simulated_table
  source: Simulated data.   # shown in the report; change it with the table
  models:
    tip: tips.py:of_tip
    log_tip: {model: tips.py:of_log_tip, transform: log}
    log_tip_by_person: {model: tips.py:with_person_effects, transform: log}
