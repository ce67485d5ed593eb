name: cells
data: {format: shapes, scenes: 50}
model: {family: "guess:Guess"}
resources: {gpus: 0}
