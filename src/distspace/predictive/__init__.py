"""A distribution of the target for each row: its bins, its calibration, and what is asked of it."""
