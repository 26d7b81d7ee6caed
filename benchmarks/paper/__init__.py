"""The paper's claims, and the method beside its rivals. The experiments are this project's own."""
