from .api import Solution as Solution
from .api import solve as solve
from .api import solve_quietly as solve_quietly
from .iteration import ConvergenceWarning as ConvergenceWarning
from .iteration import Status as Status
from .likelihoods import LikelihoodError as LikelihoodError
from .projection import project_simplex as project_simplex
