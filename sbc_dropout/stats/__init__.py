"""The statistics of calibration: arrays in, tables out. Nothing here knows a subject."""
