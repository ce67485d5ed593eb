"""People's ratings of explanations, by the procedure of e-ViL (Kayser et al., 2021).

`sample` picks what to rate, `form` writes the blinded page, `files` checks and keeps what raters
send back, and `summary` turns that into the report's tables with `scores` and `agreement`.
"""
