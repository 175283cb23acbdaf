"""image-folder gives the pixels that Pillow gives, finds the files that a user expects, and names a bad one."""

import json
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from support.compare import assert_same_run
from support.pictures import MODEL, SIDE, class_folders, dataset, folder_run, picture, save, turned

RAW = {"scale": 1, "mean": 0, "std": 1}


def pixels_of(work, settings):
    return work.spy(settings)[1][0]["pixel_values"]


def by_pillow(path, resample=Image.BILINEAR, mode="RGB"):
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGB").convert(mode)
    if upright.height - SIDE > max(2 * (upright.width - SIDE), 0):  # Pillow 13 does this by itself
        upright = upright.resize((upright.width, SIDE), resample)
    return np.atleast_3d(upright.resize((SIDE, SIDE), resample)).transpose(2, 0, 1)


def assert_as_pillow(work, folder, resample="bilinear"):
    paths = sorted(folder.glob("*/*"))
    for path, ours in zip(paths, pixels_of(work, folder_run(folder, resample=resample, **RAW)), strict=True):
        np.testing.assert_array_equal(ours, by_pillow(path, getattr(Image, resample.upper())), err_msg=path.name)


def png(width, height, depth, colour_type, rows, interlaced=False):
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def pretrained(work, processor):
    folder = work.train(folder_run(class_folders(work, "a", "b"))).output / "model"
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return {"path": str(folder)}


def test_every_colour_mode_gives_pillows_rgb(work):
    folder = class_folders(work, "a", each=1)
    for mode in ("RGB", "L", "CMYK"):
        save(picture(mode=mode), folder / "b" / f"{mode}.jpg")
    for mode in ("RGB", "RGBA", "L", "LA", "P", "1"):
        save(picture(mode=mode), folder / "b" / f"{mode}.png")
    save(picture(), folder / "b" / "progressive.jpg", progressive=True, subsampling=0)
    save(picture(mode="P"), folder / "b" / "clear-palette.png", transparency=3)
    save(picture().quantize(4), folder / "b" / "two-bits.png", bits=2)
    save(picture(), folder / "b" / "misnamed.jpg", format="PNG")
    values = np.array(picture())
    passes = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    rows = [row.tobytes() for y, down, x, across in passes for row in values[y::down, x::across]]
    (folder / "b" / "interlaced.png").write_bytes(png(31, 20, 8, 2, rows, interlaced=True))
    assert_as_pillow(work, folder)


def test_webp_gives_pillows_pixels_whatever_its_name(work):
    folder = class_folders(work, "a", each=1)
    for mode in ("RGB", "RGBA"):
        for lossless in (False, True):
            save(picture(mode=mode), folder / "b" / f"{mode}-{lossless}.jpg", format="WEBP", lossless=lossless)
    save(picture(), folder / "b" / "turned.png", format="WEBP", exif=turned(6))
    inset = Image.new("RGBA", (40, 30))
    inset.paste(picture(), (4, 6))
    save(inset, folder / "b" / "film.jpg", format="WEBP", save_all=True, append_images=[picture(40, 30)], lossless=True)
    assert_as_pillow(work, folder)


def test_files_named_webp_count_when_the_dataset_asks_for_them(work):
    folder = class_folders(work, "a", "b", each=1)
    path = save(picture(), folder / "b" / "last.WebP")
    run, (batch,) = work.spy(folder_run(folder))
    assert len(batch["labels"]) == 2 and "give the dataset more_extensions: webp" in run.stderr
    for extensions in "webp", [".gif", ".webp"]:
        pixels = pixels_of(work, folder_run(folder, more_extensions=extensions, **RAW))
        np.testing.assert_array_equal(pixels[2], by_pillow(path))


@pytest.mark.parametrize(("colour_type", "channels"), [(0, 1), (2, 3), (6, 4)])
def test_16_bit_images_keep_their_high_bytes(work, colour_type, channels):
    folder = class_folders(work, "a", "b", each=1)
    values = np.random.default_rng(0).integers(1 << 16, size=(SIDE, SIDE, channels)).astype(">u2")
    (folder / "a" / "000.png").write_bytes(png(SIDE, SIDE, 16, colour_type, [row.tobytes() for row in values]))
    wanted = np.broadcast_to(values[..., :3].transpose(2, 0, 1) >> 8, (3, SIDE, SIDE))
    np.testing.assert_array_equal(pixels_of(work, folder_run(folder, **RAW))[0], wanted)


def test_every_exif_orientation_is_turned_upright(work):
    folder = work.path()
    for orientation in range(10):
        save(picture(), folder / "a" / f"{orientation}.jpg", exif=turned(orientation))
        save(picture(SIDE, SIDE), folder / "b" / f"{orientation}.png", exif=turned(orientation))
    for order, mark in (("<", b"II"), (">", b"MM")):
        tiff = mark + struct.pack(order + "HIH" + "HHIHH" * 2 + "I", 42, 8, 2, 0x100, 3, 1, 5, 0, 0x112, 3, 1, 6, 0, 0)
        save(picture(), folder / "a" / f"{mark.decode()}.jpg", exif=b"Exif\0\0" + tiff)
    assert_as_pillow(work, folder)


def test_exif_data_that_points_outside_itself_is_ignored(work):
    folder = work.path()
    plain = by_pillow(save(picture(), folder / "a" / "plain.jpg"))
    for name, rest in enumerate([struct.pack("<I", 0xFFFFFFFF), struct.pack("<IHH", 8, 0xFFFF, 0x112), b""]):
        save(picture(), folder / "b" / f"{name}.jpg", exif=b"Exif\0\0II*\0" + rest)
    np.testing.assert_array_equal(pixels_of(work, folder_run(folder, **RAW)), [plain] * 4)


@pytest.mark.parametrize("resample", ["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"])
def test_each_filter_resizes_as_pillow_does(work, resample):
    folder = class_folders(work, "a", each=1)
    for size in [(1, 1), (5, 7), (SIDE, SIDE), (SIDE, 50), (13, 11), (24, 8), (640, 427), (900, 3)]:
        save(picture(*size), folder / "b" / f"{size}.png")
    save(picture(mode="1"), folder / "b" / "overshoots.png")
    assert_as_pillow(work, folder, resample)


def test_a_model_with_one_channel_gets_grey(work):
    folder = class_folders(work, "a", "b", each=1)
    ours = pixels_of(work, folder_run(folder, MODEL | {"num_channels": 1}, **RAW))
    np.testing.assert_array_equal(ours, [by_pillow(path, mode="L") for path in sorted(folder.glob("*/*"))])


def test_the_models_preprocessor_is_followed_and_options_override_it(work):
    processor = {"size": SIDE, "resample": 3, "rescale_factor": 0.01, "image_mean": [0.1, 0.2, 0.3], "image_std": 2}
    folder, model = class_folders(work, "a", "b"), pretrained(work, processor)
    raw = by_pillow(folder / "a" / "000.png", Image.BICUBIC)
    run, (batch,) = work.spy(folder_run(folder, model))
    np.testing.assert_allclose(batch["pixel_values"][0], (raw * 0.01 - [[[0.1]], [[0.2]], [[0.3]]]) / 2, atol=1e-6)
    assert json.loads((run.output / "model" / "preprocessor_config.json").read_text()) == processor

    run, batches = work.spy(folder_run(folder, model, mean=1) | {"eval_dataset": dataset(folder)})
    assert len(batches) == 2
    for batch in batches:
        np.testing.assert_allclose(batch["pixel_values"][0], (raw * 0.01 - 1) / 2, atol=1e-6)
    assert json.loads((run.output / "model" / "preprocessor_config.json").read_text())["image_mean"] == [1, 1, 1]


def test_steps_that_the_preprocessor_turns_off_are_left_out(work):
    model = pretrained(work, {"do_resize": False, "do_rescale": False, "do_normalize": False, "image_mean": 9})
    path = save(picture(SIDE, SIDE), work.path() / "a" / "fits.png")
    np.testing.assert_array_equal(pixels_of(work, folder_run(path.parents[1], model)), [by_pillow(path)])
    assert "000.png is 31 x 20 pixels" in work.refusal(folder_run(class_folders(work, "a", "b"), model))


def test_a_preprocessor_setting_that_is_not_implemented_is_refused_by_name(work):
    folder, model = class_folders(work, "a", "b"), pretrained(work, {})
    for key, value in [
        ("do_center_crop", True),
        ("image_processor_type", "DeiTImageProcessor"),
        ("input_data_format", "channels_first"),
        ("auto_map", {"AutoImageProcessor": "own.Processor"}),
        ("resample", 9),
        ("image_std", [1, 0, 1]),
        ("image_mean", [1, 2]),
        ("size", {"shortest_edge": SIDE}),
    ]:
        with open(f"{model['path']}/preprocessor_config.json", "w") as file:
            json.dump({key: value}, file)
        assert f"preprocessor_config.json: {key}: " in work.refusal(folder_run(folder, model))
    work.train(folder_run(folder, model, size=SIDE))


def test_a_processor_that_other_keys_make_different_is_refused(work):
    folder, model = class_folders(work, "a", "b"), pretrained(work, {"size": SIDE, "default_to_square": False})
    assert "default_to_square: false makes size the shortest edge" in work.refusal(folder_run(folder, model))
    config = Path(model["path"], "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"image_processor_type": "BitImageProcessor"}))
    assert "/config.json: image_processor_type: " in work.refusal(folder_run(folder, model))


def test_files_are_found_as_a_user_expects(work):
    folder, elsewhere = work.path(" my photos"), class_folders(work, "linked")
    for name in ("café/A.JPG", "café/deep/er/b.Jpeg", "café/c.PNG", ".cache/d.png", "café/.thumbs/e.png", "loose.png"):
        save(picture(), folder / name)
    for name in (".DS_Store", "café/._A.JPG", "café/Thumbs.db", "__MACOSX/x.jpg", "café/other.webp", "none/notes.txt"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("not an image")
    os.mkfifo(folder / "café" / "pipe.png")
    (folder / "zoo").symlink_to(elsewhere / "linked")
    (folder / "café" / "link.png").symlink_to(elsewhere / "linked" / "000.png")
    (folder / "café" / "loop").symlink_to(folder)
    run, (batch,) = work.spy(folder_run(folder))
    assert batch["labels"].tolist() == [0, 0, 0, 0, 1, 1]
    assert run.config()["id2label"] == {"0": "café", "1": "zoo"}
    for warning in ("left out 4 files", "other.webp", "none holds no JPEG or PNG", "loop leads back"):
        assert warning in run.stderr


def test_a_folder_of_the_wrong_shape_is_refused(work):
    flat = class_folders(work, "a") / "a"
    assert f"{flat} must hold a folder" in work.refusal(folder_run(flat))
    assert "has one class" in work.refusal(folder_run(flat.parent))
    assert "holds the splits" in work.refusal(folder_run(class_folders(work, "train/a", "train/b", "val/a")))
    assert "is not UTF-8" in work.refusal(folder_run(class_folders(work, "a", os.fsdecode(b"caf\xe9"))))
    (flat / "gone.png").symlink_to("nowhere")
    assert f"cannot read {flat}/gone.png" in work.refusal(folder_run(flat.parent))


def test_a_bad_image_is_refused_by_name(work):
    jpeg = save(picture(200, 200), work.path(".jpg")).read_bytes()
    whole = save(picture(200, 200), work.path(".png")).read_bytes()
    size_at = jpeg.index(b"\xff\xc0") + 5
    progressive = save(picture(8, 8, "L"), work.path(".jpg"), progressive=True).read_bytes()
    webp = save(picture(200, 200), work.path(".webp"), lossless=True).read_bytes()
    folder = class_folders(work, "a", "b")
    for content, complaint in [
        (b"", "is empty"),
        (b"<html>404</html>", "holds neither JPEG nor PNG"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (jpeg[:100], "is damaged"),
        (jpeg[: len(jpeg) // 2], "is damaged"),
        (jpeg[: len(jpeg) // 2] + b"\xff\xd9", "is damaged"),
        (jpeg[:size_at] + struct.pack(">HH", 65000, 65000) + jpeg[size_at + 4 :], "is too large"),
        (progressive[:-2] + progressive[progressive.rindex(b"\xff\xda") : -2] * 500, "is damaged"),
        (whole[: len(whole) // 2], "is damaged"),
        (whole[:5000] + b"changed" + whole[5007:], "is damaged"),
        (webp[: len(webp) // 2], "is damaged (it ends early)"),
        (webp[:12] + b"JUNK" + webp[16:], "is damaged (its chunks hold no image)"),
        (webp[:25] + b"\xff" * (len(webp) - 25), "is damaged (its pixels cannot be decoded)"),
        (png(900_000, 900_000, 8, 2, [b""]), "is too large"),
        (png(9000, 9000, 8, 2, [b""]), "is damaged"),
    ]:
        (folder / "b" / "bad.jpg").write_bytes(content)
        assert f"{folder}/b/bad.jpg {complaint}" in work.refusal(folder_run(folder))


def test_the_first_bad_file_is_found_before_the_run(work):
    folder = class_folders(work, "a", "b", each=6)
    for path in folder.glob("b/0[01][089].png"):
        path.write_bytes(path.read_bytes()[:-100])
    unread = {"batch_size": 1}
    work.train(folder_run(folder) | unread)
    assert "b/008.png is damaged" in work.refusal(folder_run(folder, verify=True) | unread)
    (folder / "b" / "011.png").write_text("<html>")
    assert "b/011.png holds neither" in work.refusal(folder_run(folder) | unread)


def test_the_number_of_workers_does_not_change_the_run(work):
    folder = class_folders(work, "a", "b", "c", each=7)
    shuffled = {"shuffle": True, "batch_size": 8, "max_steps": 5}
    one, many = (work.train(folder_run(folder, workers=workers) | shuffled) for workers in (1, 5))
    assert_same_run(one, many, tolerance=0)


def test_eval_fraction_holds_out_a_part_of_each_class(work):
    _, batches = work.spy(folder_run(class_folders(work, "a", "b", each=4)) | {"eval_fraction": 0.25})
    assert [batch["labels"].tolist() for batch in batches] == [[0, 0, 0, 1, 1, 1], [0, 1]]
