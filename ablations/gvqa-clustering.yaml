# The number of answer clusters, and how they are found. Agrawal et al. (2018) found the results
# similar, with 50 the best.
extends: gvqa-components.yaml
variants:
  kmeans: {label: K-means}
  agglomerative: {label: Agglomerative, model.clustering: agglomerative}
grid: {model.clusters: [50, 25, 100]}
