# The 30 decoding settings of Whitehouse et al. (2023) on one checkpoint, and Q→AE against Q→A with
# QA→E.
name: umae-decoding
extends: umae-answers.yaml
variants:
  separate:
    label: Q→A, then QA→E
    decode.qa-e: &settings
      - {strategy: beam, beams: 5}
      - {strategy: top-k, k: [50, 100, 200, 300, 400, 500, 600, 700, 800, 900, 1000]}
      - {strategy: [nucleus, typical], p: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]}
  joint:
    label: Q→AE
    model.route: joint
    decode.q-ae: *settings
published:
  source: Whitehouse et al. (2023)
  note: on A-OKVQA, S_E is 44.71 for beam search, 44.34 for top-k, 50.82 for nucleus and 47.27 for typical.
  scores:
    aokvqa: {separate: {s_e: 50.82}, joint: {s_e: 47.01}}
    vqa-x: {separate: 77.65, joint: 69.60}
