# Checks this implementation of OFA on its real weights, and trains nothing. Whitehouse et al. (2023)
# report 48.09 accuracy for untuned OFA-large on A-OKVQA val.
name: ofa-untuned
data: {format: aokvqa, path: ~/data/aokvqa, images: ~/data/coco, validation_share: 0.01, leaderboard: false}
model: {family: umae, backbone: OFA-Sys/ofa-large, image_size: 480, finetune: none, tasks: [q-a]}
decode: {q-a: {strategy: beam, beams: 5}}
