"""Today's vision-language models with random weights, tiny by default, in the hub's layout."""

import string

import transformers as tf

from tests.tiny_backbones import BYTE_VOCABULARY, LAYERS, save

TEXT = {"hidden_size": 32, "num_key_value_heads": 1, "initializer_range": 0.3, **LAYERS}
VISION = {"hidden_size": 16, "image_size": 32, "patch_size": 8, "initializer_range": 0.3, **LAYERS}
SQUARE = {"height": 32, "width": 32}
QWEN_MARKS = ["<|im_end|>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]


def template(image, end, opening=""):
    """Return a chat template that writes `image` for an image, and `end` after each turn."""
    return (
        f"{opening}{{% for m in messages %}}{{{{ m.role + '\n' }}}}{{% for c in m.content %}}"
        f"{{{{ {image!r} if c.type == 'image' else c.text }}}}{{% endfor %}}{end}{{% endfor %}}"
        "{{ 'assistant\n' if add_generation_prompt }}"
    )


def characters(*special):
    """Return a vocabulary as SentencePiece has them, with a token for each character."""
    tokens = [*special, "▁", "\n", "¶", *string.ascii_letters, *string.digits, *string.punctuation]
    return {token: number for number, token in enumerate(tokens)}


def qwen_tokenizer(**marks):
    tokenizer = tf.Qwen2Tokenizer(BYTE_VOCABULARY, [], extra_special_tokens=marks)
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>"})
    return tokenizer


def gemma_tokenizer(**marks):
    vocabulary = characters("<pad>", "<eos>", "<bos>", "<unk>", "<mask>")
    return tf.GemmaTokenizer(vocabulary, [], extra_special_tokens=marks)


def qwen3_vl(text=(), vision=(), pixels=(32**2, 80**2)):
    """Return the config and processor of a model that adds vision features to several layers."""
    tokenizer = tf.Qwen2Tokenizer(BYTE_VOCABULARY, [], extra_special_tokens=QWEN_MARKS)
    _, start, image, closing, video = tokenizer.convert_tokens_to_ids(QWEN_MARKS)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    tiny_text = TEXT | {"vocab_size": len(tokenizer) + 8, "head_dim": 16, "rope_parameters": rope}
    tiny_vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2}
    tiny_vision |= {"patch_size": 8, "out_hidden_size": 32, "num_position_embeddings": 16}
    tiny_vision |= {"deepstack_visual_indexes": [0, 1], "initializer_range": 0.3}
    config = tf.Qwen3VLConfig(
        text_config=dict(text or tiny_text),
        vision_config=dict(vision or tiny_vision),
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
        vision_end_token_id=closing,
    )
    size = dict(zip(("shortest_edge", "longest_edge"), pixels, strict=True))
    images = tf.Qwen2VLImageProcessor(patch_size=config.vision_config.patch_size, size=size)
    chat = template("".join(QWEN_MARKS[1:4]), QWEN_MARKS[0])
    videos = tf.Qwen3VLVideoProcessor()
    return config, tf.Qwen3VLProcessor(images, tokenizer, videos, chat_template=chat)


def write_qwen3(folder):
    config, processor = qwen3_vl()
    generation = {"eos_token_id": processor.tokenizer.convert_tokens_to_ids(QWEN_MARKS[0])}
    save(folder, tf.Qwen3VLForConditionalGeneration, config, processor, generation)


def write_gemma3(folder):
    """Save a Gemma 3, whose image tokens see each other, and one of whose layers has a window."""
    marks = {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<soft>"}
    tokenizer = gemma_tokenizer(**marks, turn_token="<end_of_turn>")
    text = TEXT | {"vocab_size": len(tokenizer), "head_dim": 16, "sliding_window": 24}
    config = tf.Gemma3Config(
        text_config=text | {"layer_types": ["sliding_attention", "full_attention"]},
        vision_config=VISION | {"vision_use_head": False},
        mm_tokens_per_image=4,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
    )
    chat = template("<boi>", "<end_of_turn>", "<bos>")
    images = tf.Gemma3ImageProcessor(size=SQUARE)
    processor = tf.Gemma3Processor(images, tokenizer, chat, image_seq_length=4)

    def build(config):
        model = tf.Gemma3ForConditionalGeneration(config)
        model.model.multi_modal_projector.mm_input_projection_weight.data.normal_()  # It was 0.
        return model

    save(folder, build, config, processor, {"eos_token_id": [1, tokenizer.turn_token_id]})


def write_paligemma(folder):
    """Save a PaliGemma, which has no chat template, and whose whole prompt sees itself."""
    images = tf.SiglipImageProcessor(size=SQUARE)
    images.image_seq_length = 16
    processor = tf.PaliGemmaProcessor(images, gemma_tokenizer(image_token="<image>"))
    text = {"model_type": "gemma", "vocab_size": len(processor.tokenizer), "head_dim": 16}
    config = tf.PaliGemmaConfig(
        text_config=TEXT | text,
        vision_config=VISION | {"vision_use_head": False},
        image_token_index=processor.image_token_id,
        projection_dim=32,
    )
    save(folder, tf.PaliGemmaForConditionalGeneration, config, processor, {"eos_token_id": 1})


def write_internvl(folder):
    """Save an InternVL, which cuts an image into tiles by its aspect ratio."""
    marks = {"start_image_token": "<img>", "end_image_token": "</img>", "video_token": "<video>"}
    tokenizer = qwen_tokenizer(**marks, context_image_token="<IMG_CONTEXT>")
    config = tf.InternVLConfig(
        text_config=TEXT | {"model_type": "qwen2", "vocab_size": len(tokenizer)},
        vision_config=VISION,
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=4,
    )
    images = tf.GotOcr2ImageProcessor(size=SQUARE, max_patches=4)
    chat = template("<IMG_CONTEXT>\n", "<|im_end|>")
    processor = tf.InternVLProcessor(images, tokenizer, tf.InternVLVideoProcessor(), 4, chat)
    generation = {"eos_token_id": tokenizer.eos_token_id}
    save(folder, tf.InternVLForConditionalGeneration, config, processor, generation)


def write_onevision(folder):
    """Save a LLaVA-OneVision, which tiles an image and drops the features of its padding."""
    tokenizer = qwen_tokenizer(image_token="<image>", video_token="<video>")
    grids = {"image_grid_pinpoints": [[32, 32], [32, 64], [64, 32], [64, 64]]}
    config = tf.LlavaOnevisionConfig(
        text_config=TEXT | {"model_type": "qwen2", "vocab_size": len(tokenizer)},
        vision_config=VISION | {"model_type": "siglip_vision_model", "vision_use_head": False},
        image_token_index=tokenizer.image_token_id,
        video_token_index=tokenizer.video_token_id,
        **grids,
    )
    processor = tf.LlavaOnevisionProcessor(
        tf.LlavaOnevisionImageProcessor(size=SQUARE, **grids),
        tokenizer,
        tf.LlavaOnevisionVideoProcessor(),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=template("<image>\n", "<|im_end|>"),
    )
    generation = {"eos_token_id": tokenizer.eos_token_id}
    save(folder, tf.LlavaOnevisionForConditionalGeneration, config, processor, generation)


def write_llava(folder):
    """Save a LLaVA-1.5, which crops an image, and whose tokenizer puts a space before a text."""
    vocabulary, marks = characters("<unk>", "<s>", "</s>"), {"image_token": "<image>"}
    tokenizer = tf.LlamaTokenizer(vocabulary, [], extra_special_tokens=marks)
    config = tf.LlavaConfig(
        text_config=TEXT | {"model_type": "llama", "vocab_size": len(tokenizer)},
        vision_config=VISION | {"model_type": "clip_vision_model"},
        image_token_index=tokenizer.image_token_id,
    )
    images = tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)
    processor = tf.LlavaProcessor(
        images,
        tokenizer,
        8,
        "default",
        template("<image>\n", "</s>"),
        num_additional_image_tokens=1,
    )
    save(folder, tf.LlavaForConditionalGeneration, config, processor, {"eos_token_id": 2})


def write_mllama(folder):
    """Save a Llama 3.2, which attends to its image and takes no features computed apart."""
    tokenizer = qwen_tokenizer(image_token="<|image|>")
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    text = TEXT | {"vocab_size": len(tokenizer), "cross_attention_layers": [1], "pad_token_id": 1}
    vision = {"attention_heads": 2, "num_global_layers": 1, "intermediate_layers_indices": [0]}
    config = tf.MllamaConfig(
        text_config=text | {"bos_token_id": 0, "eos_token_id": tokenizer.eos_token_id},
        vision_config=VISION | vision | {"vision_output_dim": 32},
        image_token_index=tokenizer.image_token_id,
    )
    chat = template("<|image|>", "<|im_end|>", "<s>")
    processor = tf.MllamaProcessor(tf.MllamaImageProcessor(size=SQUARE), tokenizer, chat)

    def build(config):
        model = tf.MllamaForConditionalGeneration(config)
        for name, weight in model.named_parameters():
            if name.endswith("_gate"):
                weight.data.fill_(1)  # It was 0.
        return model

    save(folder, build, config, processor, {"eos_token_id": tokenizer.eos_token_id})


WRITERS = {
    "qwen3": write_qwen3,
    "gemma3": write_gemma3,
    "paligemma": write_paligemma,
    "internvl": write_internvl,
    "onevision": write_onevision,
    "llava": write_llava,
    "mllama": write_mllama,
}
