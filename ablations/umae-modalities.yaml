# What the inputs contribute at test time (Whitehouse et al., 2023). All rows share one checkpoint.
name: umae-modalities
extends: ../experiments/umae-answers.yaml
variants:
  both: {label: Image and objects}
  neither: {label: Neither, model.test_image: none, model.test_objects: false}
  random-image: {label: "Random image, no objects", model.test_image: random, model.test_objects: false}
  objects-only: {label: Objects only, model.test_image: none}
published: {source: Whitehouse et al. (2023), note: "50.39, 39.16, 33.48 and 33.28 for these four rows."}
