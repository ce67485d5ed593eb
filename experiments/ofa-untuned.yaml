# Checks this implementation of OFA on its real weights, and trains nothing.
name: ofa-untuned
data: {format: aokvqa, path: ~/data/aokvqa, images: ~/data/coco, leaderboard: false}
model: {family: umae, backbone: OFA-Sys/ofa-large, image_size: 480, finetune: none, tasks: [q-a]}
decode: {q-a: {strategy: beam, beams: 5}}
published: {source: Whitehouse et al. (2023), scores: {aokvqa: {umae: 48.09}}}
