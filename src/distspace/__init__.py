"""Train a probability distribution over a model's parameters.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that importing
the package loads neither NumPy nor any extra.
"""

# Neither can be imported once the main thread has ended, and another thread may be first to ask.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
