# SAN at its defaults on SLAKE (Liu et al., 2021), from the files as its authors publish them.
name: slake
data:
  format: table
  name: slake
  path: ~/data/slake
  where: {q_lang: en, base_type: vqa}
  slices: [answer_type]
  missing_images: skip  # some copies lack one image of the validation split
model: {family: san}
variants:
  san: {label: SAN}
  prior: {label: Type prior, model: {family: prior}}
seeds: [0, 1, 2]
published:
  source: Liu et al. (2021)
  note: their SAN sees VGG-16's features, and scores 70.34 on OPEN and 76.13 on CLOSED questions.
  scores: {slake: {san: 72.73}}
