"""What the models of a table's encoded columns, such as `Trees` and `Network`, share.

Their arrays are feature-major, so that kernels vectorise over rows: `features` is (F, N) and
`scores` is (outputs, N), both float32.
"""
