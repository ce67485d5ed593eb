"""Tiny pretrained models with random weights, saved in folders as the hub would have them."""

import json

import torch
import transformers as tf
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel

from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.models.umae.backbones.ofa_config import OfaConfig
from vqalab.models.umae.backbones.ofa_network import Decoder, Encoder
from vqalab.store.pretrained import Pretrained

BYTES = ["<s>", "<pad>", "</s>", "<unk>", *sorted(ByteLevel.alphabet()), "<mask>"]
BYTE_VOCABULARY = {token: number for number, token in enumerate(BYTES)}
LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}


def load(folder, image_size=32, **processor):
    """Load the model in `folder` as a UMAE backbone."""
    return BackboneSource.of(Pretrained.resolve(str(folder)), image_size, processor).load()


def write_blip(folder, words):
    """Save a BLIP for question answering, whose tokenizer knows these words."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[DEC]", *"|:,.?", *words]
    tokenizer = tf.BertTokenizer({token: number for number, token in enumerate(tokens)})
    size = {"hidden_size": 32, "initializer_range": 0.2, **LAYERS}
    text = {"vocab_size": len(tokens), "bos_token_id": 5, "sep_token_id": 3, "pad_token_id": 0}
    config = tf.BlipConfig(
        text_config=size | text, vision_config=size | {"image_size": 32}, initializer_range=0.2
    )
    images = tf.BlipImageProcessor(size={"height": 32, "width": 32})
    save(folder, tf.BlipForQuestionAnswering, config, tf.BlipProcessor(images, tokenizer))


def write_detector(folder):
    """Save an object detector whose classes are three shapes."""
    labels = dict(enumerate(["star", "circle", "square"]))
    sizes = {"hidden_size": 16, "image_size": [32, 32], "num_detection_tokens": 4, **LAYERS}
    config = tf.YolosConfig(id2label=labels, initializer_range=0.5, **sizes)
    images = tf.YolosImageProcessor(size={"shortest_edge": 32, "longest_edge": 32})
    save(folder, tf.YolosForObjectDetection, config, images)


def write_ofa_tokenizer(folder):
    """Save a tokenizer that has a token for each byte, and no merges."""
    (folder / "vocab.json").write_text(json.dumps(BYTE_VOCABULARY))
    (folder / "merges.txt").write_text("#version: 0.2\n")


def write_ofa(folder, **changes):
    """Save an OFA, with `changes` made to its configuration."""
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    values = {f"{stack}_{key}": n for stack in ("encoder", "decoder") for key, n in sizes.items()}
    values |= {"d_model": 16, "vocab_size": len(BYTES), "image_bucket_size": 4}
    values |= {"resnet_blocks": [1, 1, 1], "resnet_base_width": 4, "model_type": "ofa"}
    values |= changes
    torch.manual_seed(0)
    config = OfaConfig(**values)
    network = torch.nn.ModuleDict({"encoder": Encoder(config), "decoder": Decoder(config)})
    weights = network.state_dict()
    weights["encoder.embed_tokens.weight"] = weights.pop("decoder.output_projection.weight")
    folder.mkdir()
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(values))
    write_ofa_tokenizer(folder)


def write_florence(folder):
    """Save a Florence-2, an encoder-decoder whose decoder starts from two tokens."""
    special = {"extra_special_tokens": {"image_token": "<image>"}}
    tokenizer = tf.BartTokenizer(BYTE_VOCABULARY, [], **special)
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
    text = {f"{stack}_{key}": n for stack in ("encoder", "decoder") for key, n in sizes.items()}
    text |= {"model_type": "bart", "d_model": 32, "vocab_size": len(tokenizer), "init_std": 0.3}
    stages = {"embed_dim": [8] * 4, "num_heads": [2] * 4, "num_groups": [2] * 4, "depths": [1] * 4}
    config = tf.Florence2Config(
        text_config=text,
        vision_config=stages | {"projection_dim": 32, "window_size": 2},
        image_token_id=tokenizer.image_token_id,
    )
    images = tf.CLIPImageProcessor(size={"height": 64, "width": 64}, do_center_crop=False)
    images.image_seq_length = 5
    generation = {"decoder_start_token_id": 2, "forced_bos_token_id": 0, "eos_token_id": 2}
    processor = tf.Florence2Processor(images, tokenizer)
    save(folder, tf.Florence2ForConditionalGeneration, config, processor, generation)


def write_qwen(folder):
    """Save a Qwen2-VL, a decoder-only model that gives each token three positions."""
    marks = ["<|im_end|>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
    tokenizer = tf.Qwen2Tokenizer(BYTE_VOCABULARY, [], extra_special_tokens=marks)
    end, start, image, closing, video = tokenizer.convert_tokens_to_ids(marks)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    text = {"vocab_size": len(tokenizer), "hidden_size": 32, "num_key_value_heads": 1, **LAYERS}
    config = tf.Qwen2VLConfig(
        text_config=text | {"rope_parameters": rope, "initializer_range": 0.3},
        vision_config={"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2},
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
        vision_end_token_id=closing,
    )
    template = (
        "{% for m in messages %}{{ m.role }}\n{% for c in m.content %}{% if c.type == 'image' %}"
        "<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ c.text }}{% endif %}{% endfor %}"
        "<|im_end|>{% endfor %}{% if add_generation_prompt %}assistant\n{% endif %}"
    )
    processor = tf.Qwen2VLProcessor(
        tf.Qwen2VLImageProcessor(), tokenizer, tf.Qwen2VLVideoProcessor(), chat_template=template
    )
    save(folder, tf.Qwen2VLForConditionalGeneration, config, processor, {"eos_token_id": end})


def save(folder, model_class, config, processor, generation=()):
    torch.manual_seed(0)
    model = model_class(config)
    if generation:
        model.generation_config = tf.GenerationConfig(**generation)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
