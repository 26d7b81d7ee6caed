"""`solve`, stacking and `npmle`: beside their peers, through each interface, and at scale."""
