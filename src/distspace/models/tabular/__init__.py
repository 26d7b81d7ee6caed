"""Model families for tables: soft trees, radial bumps and small networks.

Inside this package arrays are feature-major, so that kernels vectorise over rows: `features` is
(F, N) and `scores` is (outputs, N), both float32.
"""
