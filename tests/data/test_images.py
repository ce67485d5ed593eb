import io

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from tests.lab import read_dataset
from vqalab import InputError
from vqalab.data.backbone import Backbone, Extractor
from vqalab.data.formats.shapes import COLOURS
from vqalab.data.images import decode_image
from vqalab.store.pretrained import Pretrained


def encoded(image, format, **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def test_bad_images_are_each_named_by_record_before_training(lab):
    """Pitfall 13."""
    images = lab.folder / "data" / "images"
    (images / "0000001.png").unlink()
    (images / "0000002.png").write_text("<html>Not found</html>")
    noise = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)
    (images / "0000003.png").write_bytes(encoded(Image.fromarray(noise), "JPEG")[:5000])
    with pytest.raises(InputError) as raised:
        lab.plan()
    missing, corrupt, truncated = str(raised.value).splitlines()
    assert "line 9" in missing and "0000001.png: No such file" in missing
    assert "line 17" in corrupt and "0000002.png: not a readable" in corrupt
    assert "line 25" in truncated and "truncated" in truncated


def test_a_duplicate_id_is_named_with_both_records(lab):
    """Pitfall 13."""
    lab.save_rows([*lab.rows(), lab.rows()[4]])
    with pytest.raises(InputError, match=r"line 481: duplicate id '0000000-04', .*line 5"):
        lab.plan()


@pytest.mark.parametrize(
    ("image", "format", "colour"),
    [
        (Image.new("L", (4, 4), 100), "JPEG", (100, 100, 100)),
        (Image.new("I;16", (4, 4), 100 * 256), "PNG", (100, 100, 100)),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
    ],
)
def test_every_mode_becomes_rgb(image, format, colour):
    assert decode_image(encoded(image, format)).getpixel((1, 1)) == pytest.approx(colour, abs=2)


def test_phone_photos_are_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode_image(encoded(Image.new("RGB", (8, 4)), "JPEG", exif=exif)).size == (4, 8)


def test_features_equal_timms_own_on_real_weights(real_data, tmp_path):
    name = "timm/resnet18.a1_in1k"
    photo = min((real_data / "mini" / "coco" / "val2014").iterdir())
    extractor = Extractor("cpu", Pretrained.resolve(name), 128, -1, "float32")
    reference = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    options = {
        "input_size": 128,
        "crop_pct": 1.0,
        "crop_mode": "squash",
        "interpolation": "bicubic",
    }
    with torch.no_grad():
        (stored,) = extractor.features([extractor.pixels(decode_image(photo.read_bytes()))])
        ours = torch.from_numpy(stored).float()
        pixels = timm.data.create_transform(**options)(Image.open(photo).convert("RGB"))
        theirs = reference.forward_features(pixels[None])[0].flatten(1).T
    torch.testing.assert_close(ours, theirs / theirs.square().mean().sqrt(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("architecture", "size", "shape"),
    [("test_vit", 64, (16, 64)), ("swin_tiny_patch4_window7_224", 96, (9, 768))],
)
def test_transformers_give_a_grid_of_regions_too(tmp_path, architecture, size, shape):
    timm.models._hub.save_for_hf(timm.create_model(architecture), tmp_path, safe_serialization=True)
    backbone = Backbone(Pretrained(str(tmp_path), "any"), size, -1)
    assert backbone(torch.zeros(1, size, size, 3)).shape[1:] == shape


def test_a_layer_that_the_backbone_lacks_is_refused(lab):
    with pytest.raises(InputError, match="has no layer 9"):
        lab.plan("features.layer=9")


def test_shapes_answers_match_their_pixels(tmp_path):
    artefact, _ = read_dataset(tmp_path, format="shapes", scenes=100)
    checked = 0
    for row in artefact.table("questions").to_pylist():
        assert row["answer"] in row["choices"] and len(set(row["choices"])) == len(row["choices"])
        shown = {colour for _, colour in Image.open(artefact / row["image"]).getcolors()}
        for name, colour in COLOURS.items():
            if row["answer"] == name or (
                row["answer_type"] == "yes/no" and f"{name} object" in row["question"]
            ):
                assert (colour in shown) == (row["answer"] != "no")
                checked += 1
    assert checked > 200
