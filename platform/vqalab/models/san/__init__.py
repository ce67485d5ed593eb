"""The stacked attention network of Yang et al. (2016)."""
