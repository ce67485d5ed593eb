"""Stages, their keys and their artefacts, and the workspace that holds them.

Start with `stage.py`. A `Stage` is one call of a function, and its key (`keys.py`) hashes all that
can change the result. A `WorkItem` makes the call, and publishes the files that it wrote as an
`Artefact` in the `Workspace`, where `StageCache` finds them by the key.
"""
