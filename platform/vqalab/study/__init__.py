"""From a study file to the stages that fill its table.

1. `document` reads the file, with `extends` and `--set`, into nested dictionaries.
2. `study` checks them, and expands variants and the grid into `rows`, each with a `recipe`.
3. `plan` gives every row a cell for each seed. A cell (`cells`) asks for the stages that train and
   score its model (`cell_model`, `ensembles`), once any `search` and `sweeps` have chosen settings.

Running those stages is left to `vqalab.cluster`.
"""
