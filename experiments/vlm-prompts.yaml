# How much of an untuned model's score is its prompt? This trains nothing, and suits a CPU.
name: vlm-prompts
data: {format: aokvqa, path: ~/data/aokvqa, images: ~/data/coco, limit: 24}
model:
  family: umae
  backbone: HuggingFaceTB/SmolVLM-256M-Instruct
  image_size: 512  # one tile; leave this out on a GPU, and raise the limit
  finetune: none
  tasks: [q-a]
variants:
  usual: {label: The usual instruction}
  bare: {label: The question alone, model.prompts.q-a: "{question}"}
  system:
    label: The instruction as a system message
    model.prompts.q-a: "{question}"
    model.system: Answer the question using a single word or phrase.
  shots: {label: Two worked examples, model.shots: 2}
