import torch

# Two workers with two spinning threads each would slow one another many times over.
torch.set_num_threads(1)
