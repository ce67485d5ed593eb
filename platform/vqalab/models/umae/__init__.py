"""UMAE (Whitehouse et al., 2023): one finetuned model that answers and explains.

`settings`, `family` and `stages` plan a study's work, without torch. The stages' functions are in
`training`, `inference` and `vision_features`, and `predictor` answers from a bundle.
"""
