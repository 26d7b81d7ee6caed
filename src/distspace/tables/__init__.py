"""The estimators for tables. They are imported on first use, since a fitted table can predict
without them, and so without scikit-learn."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
