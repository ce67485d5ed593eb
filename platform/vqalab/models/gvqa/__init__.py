"""GVQA, the grounded model of Agrawal et al. (2018). The code uses the paper's abbreviations.

- The question classifier tells yes/no questions from the others.
- The visual concept classifier (VCC) finds the concepts in the image that bear on the question.
- For other questions, the answer cluster predictor (ACP) says what kind of answer is wanted, and
  the answer predictor (AP) chooses an answer from that and the concepts.
- For yes/no questions, the concept extractor (CE) picks the words that are asked about, and the
  visual verifier (VV) checks them against the concepts.

The AP and the VV are called the heads.
"""
