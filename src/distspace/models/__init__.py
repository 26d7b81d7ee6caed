"""Models `u_w`, and the families of components over their parameters."""
