"""GVQA, from Agrawal et al. (2018)."""
