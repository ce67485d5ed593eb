"""Packs: a study and its results in one zip, for a colleague to check and to rerun.

A pack holds the study and a small workspace, so `vqalab report` redraws it as any study whose data
is absent. `study_files` and `results` write those two, `anonymous` keeps the author's paths out of
them, and `archive` zips and unzips.
"""
