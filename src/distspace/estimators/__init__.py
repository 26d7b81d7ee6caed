"""scikit-learn estimators, stacking and mixing distributions: thin users of the engine."""
