"""Distributions recovered from curves, and shrinkage with intervals."""
