"""Folds, the clock, stopping and the blend, for any model.

`driver` grows models on folds and blends them. `single` fits one model without folds. Both take a
model's stages by the one rule in `stopping`.
"""
