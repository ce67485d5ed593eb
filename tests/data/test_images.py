import io

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image, PngImagePlugin

import vqalab
from tests.lab import SAN, read_dataset
from vqalab import InputError
from vqalab.data.backbone import FeatureExtractor, ImageBackbone
from vqalab.data.formats.shapes import COLOURS
from vqalab.data.image_decoding import decode_image, image_id
from vqalab.store.keys import digest
from vqalab.store.pretrained import Pretrained


def encode(image, format, **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def test_bad_images_are_each_named_by_record_before_training(lab):
    images = lab.folder / "data" / "images"
    (images / "0000001.png").unlink()
    (images / "0000002.png").write_text("<html>Not found</html>")
    noise = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)
    (images / "0000003.png").write_bytes(encode(Image.fromarray(noise), "JPEG")[:5000])
    with pytest.raises(InputError) as raised:
        lab.plan()
    missing, corrupt, truncated, _ = str(raised.value).splitlines()
    assert "line 9" in missing and "0000001.png: No such file" in missing
    assert "line 17" in corrupt and "0000002.png: not a readable" in corrupt
    assert "line 25" in truncated and "truncated" in truncated


def test_a_duplicate_id_is_named_with_both_records(lab):
    lab.save_rows([*lab.rows(), lab.rows()[4]])
    with pytest.raises(InputError, match=r"line 481: duplicate id '0000000-04', .*line 5"):
        lab.plan()


@pytest.mark.parametrize(
    ("image", "format", "colour"),
    [
        (Image.new("L", (4, 4), 100), "JPEG", (100, 100, 100)),
        (Image.new("RGB", (4, 4), (0, 0, 255)), "AVIF", (0, 0, 255)),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
    ],
)
def test_every_mode_becomes_rgb(image, format, colour):
    decoded = decode_image(encode(image, format), "image")
    assert decoded.getpixel((1, 1)) == pytest.approx(colour, abs=2)


def test_an_exif_orientation_turns_the_image_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encode(Image.new("RGB", (8, 4)), "JPEG", exif=exif)
    assert decode_image(content, "image").size == (4, 8)


@pytest.mark.parametrize(
    ("kind", "low", "high", "format"),
    [
        ("uint16", 0, 255, "PNG"),
        ("uint16", 0, 4095, "PNG"),
        ("uint16", 0, 65535, "TIFF"),
        ("int32", -1000, 3000, "TIFF"),
        ("float32", 0, 1, "TIFF"),
        ("float32", 200, 9e4, "TIFF"),
    ],
)
def test_deep_grey_images_keep_their_contrast(kind, low, high, format):
    content = encode(Image.fromarray(np.linspace([low] * 2, high, 52).astype(kind)), format)
    ramp = np.asarray(decode_image(content, "image"))[:, 0, 0]
    assert ramp.tolist() == pytest.approx(range(0, 256, 5), abs=1)
    assert image_id(content, "image") != digest(content)


def test_bad_metadata_does_not_stop_an_image_from_decoding():
    image, comment = Image.new("RGB", (8, 4), "red"), PngImagePlugin.PngInfo()
    comment.add_text("comment", "x" * 3_000_000, zip=True)
    exif = Image.Exif()
    exif[0x0112], exif[0x011A] = 6, 72
    # The resolution's type becomes text, with which Pillow cannot write the tags again.
    mistyped = exif.tobytes().replace(b"\x01\x1a\x00\x05", b"\x01\x1a\x00\x02")
    contents = {
        encode(image, "PNG", pnginfo=comment): (8, 4),
        encode(image, "PNG", exif=b"Exif\0\0nonsense"): (8, 4),
        encode(image, "JPEG", exif=b"Exif\0\0nonsense"): (8, 4),
        encode(image, "JPEG", exif=mistyped): (4, 8),
    }
    for content, size in contents.items():
        assert decode_image(content, "image").size == size
        assert image_id(content, "image") == digest(content)


def test_missing_images_can_be_skipped_but_not_in_the_test_split(lab):
    (lab.folder / "data/images/0000001.png").unlink()
    results = lab.results("data.missing_images=skip", "model={family: prior}")
    assert "8 questions are left out for lack of images/0000001.png." in results.notes
    assert any("312 train" in note for note in results.notes)
    (lab.folder / "data/images/0000059.png").unlink()
    with pytest.raises(InputError, match=r"0000059\.png: No such file"):
        lab.plan("data.missing_images=skip")


def test_features_equal_transformers_own_on_real_weights(real_data):
    model = Pretrained.resolve("facebook/dinov2-small")
    image = Image.open(min((real_data / "mini" / "coco" / "val2014").iterdir())).convert("RGB")
    extractor = FeatureExtractor("cpu", model, 112, -1, "float32")
    (ours,) = extractor.features([extractor.pixels(image)])
    processor = transformers.AutoImageProcessor.from_pretrained(model.folder())
    square = image.resize((112, 112), Image.Resampling.BICUBIC)
    inputs = processor(square, do_resize=False, do_center_crop=False, return_tensors="pt")
    with torch.no_grad():
        theirs = transformers.AutoModel.from_pretrained(model.folder())(**inputs)[0][0, 1:]
    expected = theirs / theirs.square().mean().sqrt()
    torch.testing.assert_close(torch.from_numpy(ours).float(), expected, atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize("name", ["CLIP", "Siglip"])
def test_the_vision_side_of_a_model_of_images_and_text_is_trained_on_and_served(lab, scene, name):
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 2,
        "num_attention_heads": 1,
    }
    config = getattr(transformers, f"{name}Config")(
        text_config=sizes, vision_config=sizes | {"image_size": 32, "patch_size": 16}
    )
    getattr(transformers, f"{name}Model")(config).save_pretrained(lab.folder / "two-sided")
    getattr(transformers, f"{name}ImageProcessor")().save_pretrained(lab.folder / "two-sided")
    lab.add(f"variants: {{san: {{model: {SAN}}}}}")
    lab.add("features.backbone: ./two-sided\nfeatures.layer: -2")
    saved = lab.results().predictions("san").to_pylist()[-1]
    assert len(saved["attention"]) == 9  # 48 px give 3 × 3 patches, and no class token is kept.
    bundle = vqalab.export(lab.study, "san", lab.folder / "bundle", workspace=lab.workspace)
    reply = vqalab.load(bundle).ask(scene, lab.rows()[-1]["question"])
    assert reply["confidence"] == pytest.approx(saved["confidence"], abs=1e-3)


def test_features_equal_timms_own_on_real_weights(real_data, tmp_path):
    name = "timm/resnet18.a1_in1k"
    file = min((real_data / "mini" / "coco" / "val2014").iterdir())
    extractor = FeatureExtractor("cpu", Pretrained.resolve(name), 128, -1, "float32")
    reference = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    options = {
        "input_size": 128,
        "crop_pct": 1.0,
        "crop_mode": "squash",
        "interpolation": "bicubic",
    }
    with torch.no_grad():
        (stored,) = extractor.features([extractor.pixels(decode_image(file.read_bytes(), file))])
        ours = torch.from_numpy(stored).float()
        pixels = timm.data.create_transform(**options)(Image.open(file).convert("RGB"))
        theirs = reference.forward_features(pixels[None])[0].flatten(1).T
    torch.testing.assert_close(ours, theirs / theirs.square().mean().sqrt(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("architecture", "size", "shape"),
    [("test_vit", 64, (16, 64)), ("swin_tiny_patch4_window7_224", 96, (9, 768))],
)
def test_transformers_give_a_grid_of_regions_too(tmp_path, architecture, size, shape):
    timm.models._hub.save_for_hf(timm.create_model(architecture), tmp_path, safe_serialization=True)
    backbone = ImageBackbone(Pretrained(str(tmp_path), "any"), size, -1)
    assert backbone(torch.zeros(1, size, size, 3)).shape[1:] == shape


def test_a_layer_that_the_backbone_lacks_is_refused(lab):
    with pytest.raises(InputError, match="has no layer 9"):
        lab.plan("features.layer=9")


def test_shapes_answers_match_their_pixels(tmp_path):
    artefact, _ = read_dataset(tmp_path, format="shapes", scenes=100)
    checked = 0
    for row in artefact.table("questions").to_pylist():
        assert row["answer"] in row["choices"] and len(set(row["choices"])) == len(row["choices"])
        colours = {colour for _, colour in Image.open(artefact / row["image"]).getcolors()}
        for name, colour in COLOURS.items():
            if row["answer"] == name or (
                row["answer_type"] == "yes/no" and f"{name} object" in row["question"]
            ):
                assert (colour in colours) == (row["answer"] != "no")
                checked += 1
    assert checked > 200
