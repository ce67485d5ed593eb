# SAN at its defaults on DAQUAR-ALL (Malinowski and Fritz, 2014). The table holds the questions
# with one answer, in the official split, without their closing "in the image3".
name: daquar
data: {format: table, name: daquar, path: ~/data/daquar/questions.jsonl}
model: {family: san}
variants:
  san: {label: SAN}
  prior: {label: Type prior, model: {family: prior}}
seeds: [0, 1, 2]
published:
  source: Yang et al. (2016)
  note: their SAN sees VGG's features at 448 px.
  scores: {daquar: {san: 29.3}}
