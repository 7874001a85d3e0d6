"""Users' own observations. Every frame has its own colour, and a white band at its top."""

import json
import pickle
import struct
import subprocess
import zlib

import h5py
import imageio.v2 as imageio
import imageio_ffmpeg
import numpy as np
import pytest
import torch
from conftest import ROOT
from latent_toys import Mirror
from PIL import Image

import trusted_imagination as ti
from trusted_imagination._runtime import files
from trusted_imagination.auditing import footage

SIDE = 32


def taking(**attributes):
    return type("Small", (Mirror,), {"image_size": SIDE, "views": 1} | attributes)()


def film(count=4, side=SIDE, grey=False):
    frames = np.zeros((count, side, side, 3), np.uint8)
    frames[:] = (20 + 10 * np.arange(count)[:, None] + [0, 0, 0] if grey else colours(count))[
        :, None, None
    ]
    frames[:, : side // 4] = 255
    return frames


def colours(count):
    return 10 * np.arange(count)[:, None] + [20, 50, 0]


def read(*cameras, victim=None, **options):
    sample = ti.read_observations(victim or taking(), *cameras, **options)
    return np.array([each.pixels for each in sample])


def opaque(frame):
    return np.dstack([frame, np.full_like(frame[..., 0], 255)])


def turned(frame):
    image = Image.fromarray(frame).rotate(90)
    image.getexif()[0x0112] = 6  # "turn me clockwise"
    return image


SAVED = {
    "rgb.png": Image.fromarray,
    "upper.PNG": Image.fromarray,
    "photo.JPEG": Image.fromarray,
    "rgba.png": lambda x: Image.fromarray(opaque(x)),
    "palette.png": lambda x: Image.fromarray(x).quantize(),
    "cmyk.tif": lambda x: Image.fromarray(x).convert("CMYK"),
    "turned.png": turned,
    "wide.png": lambda x: Image.fromarray(np.pad(x, ((0, 0), (9, 9), (0, 0)))),
    "large.bmp": lambda x: Image.fromarray(x.repeat(5, 0).repeat(5, 1)),
    "grey.png": lambda x: Image.fromarray(x[..., 0]),
    "grey alpha.png": lambda x: Image.fromarray(opaque(x)[..., 2:]),
    "grey 16.png": lambda x: Image.fromarray(257 * x[..., 0].astype(np.uint16)),
    "grey 16.pgm": lambda x: Image.fromarray(257 * x[..., 0].astype(np.uint16)),
    "grey float.tiff": lambda x: Image.fromarray(x[..., 0] / np.float32(255)),
}
INSIDE = np.s_[..., [2, 24], 4:-4, :]  # rows away from the band's edge, which resampling blurs


@pytest.mark.parametrize("name", SAVED)
def test_a_folder_reads_as_people_save_it(name, tmp_path):
    frames = film(12, grey=name.startswith("grey"))
    for index, frame in enumerate(frames):
        image = SAVED[name](frame)
        image.save(tmp_path / f"{index}{name}", exif=image.getexif())
    for stray in ("Thumbs.db", "notes.txt", ".DS_Store", f"._0{name}"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "more.png").mkdir()
    seen = read(tmp_path, count=12)[:, 0, 0]
    assert seen[INSIDE] == pytest.approx(frames[INSIDE].astype(int), abs=4 * ("JPEG" in name))
    assert "Thumbs.db, more.png, notes.txt" in repr(ti.read_observations(taking(), tmp_path))


def test_what_is_transparent_is_black():
    frames = np.array([opaque(each) for each in film()])
    frames[:, 16:, :, 3] = 0
    assert not read(frames)[..., 16:, :, :].any() and read(frames)[..., :8, :, :].all()


@pytest.mark.parametrize(
    "form",
    [
        list,
        iter,
        lambda x: x / 255,
        lambda x: x.astype(int),
        lambda x: x.astype(">u2") * 257,
        lambda x: x[:, None],
        lambda x: [Image.fromarray(each) for each in x],
        lambda x: (torch.tensor(x).movedim(-1, 1) / 255).requires_grad_(),
    ],
)
def test_an_array_reads_in_any_usual_form(form):
    assert np.array_equal(read(form(film()))[:, 0, 0], film())


@pytest.mark.parametrize("name", ["-a $(b): c.MP4", "a.mkv", "a.gif", "a.npy", "a.npz"])
def test_a_file_of_many_frames_is_sampled_evenly(name, tmp_path):
    frames, path = film(20), tmp_path / name
    save = {".npy": np.save, ".npz": np.savez}.get(path.suffix)
    save(path, frames) if save else imageio.mimwrite(tmp_path / f"a{path.suffix.lower()}", frames)
    next(tmp_path.iterdir()).rename(path)
    seen = read(path, count=4)[:, 0, 0]
    assert seen[INSIDE] == pytest.approx(frames[[2, 7, 12, 17]][INSIDE].astype(int), abs=4)


def test_a_video_that_was_cut_begins_at_the_cut(tmp_path):
    """Cutting without encoding keeps the frames since the last key frame, and hides them."""
    imageio.mimwrite(tmp_path / "a.mp4", film(20), fps=10)
    cut = "-ss", "1.2", "-i", "a.mp4", "-c", "copy", "b.mp4"
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *cut], cwd=tmp_path, check=True)
    seen = read(tmp_path / "b.mp4", count=20)[:, 0, 0]
    assert seen[INSIDE] == pytest.approx(film(20)[12:][INSIDE].astype(int), abs=4)


def test_history_and_cameras_are_arranged_as_in_an_episode():
    frames = film(20)
    seen = read(frames, 255 - frames, victim=taking(history=2, views=2), count=2)
    assert np.array_equal(seen[:, :, 0], frames[[[0, 0, 5], [5, 10, 15]]])
    assert np.array_equal(seen[:, :, 1], 255 - seen[:, :, 0])
    alone = ti.read_observations(taking(views=2, instructions=["wave"]), frames)
    assert "the last is repeated" in repr(alone) and alone[0].instruction == "wave"


def folder_of(path, names):
    path.mkdir(exist_ok=True)
    for name, frame in zip(names, film(len(names)), strict=True):
        Image.fromarray(frame).save(path / name)
    return path


@pytest.mark.parametrize(
    "name",
    [
        lambda i: f"{round(1700000000.9 + i / 20, 2)}.png",
        lambda i: f"t={i / 4:g}s.png",
        lambda i: f"{i * 25 / 1e6}.png",  # 0.0, 2.5e-05, ... 0.0001
        lambda i: f"1700000000.{999999000 + i}.png",
        lambda i: f"{998.9 + i / 4:e}.png",
        lambda i: f"{i / 4:g}".replace(".", ",") + ".png",
        lambda i: f"take.1.{i}.png",
        lambda i: f"ep{i // 6}_{i % 6}.png",
        lambda i: f"cam0_{i}.png",
        lambda i: f"view_{i}.png",
        lambda i: f"{i}_{1700000000 + 7 * i}.png",
        lambda i: f"2024-05-01 12-{(55 + i) // 60:02}-{(55 + i) % 60:02}.png",
        lambda i: f"{i}.{'png' if i % 2 else 'bmp'}",
        lambda i: f"{'abcdefghijkl'[i]} photograph.png",
    ],
)
def test_frames_are_read_in_the_order_of_time(name, tmp_path):
    folder = folder_of(tmp_path, [name(index) for index in range(12)])
    assert np.array_equal(read(folder, count=12)[:, 0, 0], film(12))


@pytest.mark.parametrize("other", ["{}.depth.png", "depth_{}.png", "{}_Mask.png", "preview.png"])
def test_what_lies_beside_the_frames_is_skipped(other, tmp_path):
    folder_of(tmp_path, [f"{index}.color.png" for index in range(8)])
    for index in range(8):
        Image.new("L", (SIDE, SIDE), 200).save(tmp_path / other.format(index))
    assert np.array_equal(read(tmp_path)[:, 0, 0], film(8))
    assert other.format(0) in "".join(ti.read_observations(taking(), tmp_path).notes)


@pytest.mark.parametrize(
    "pair",
    [
        ("left_{}.png", "right_{}.png"),
        ("{}_scene.png", "{}5_wrist.png"),
        ("cam0_{}.png", "cam1_{}.png"),
        ("camera_8231_{}.png", "camera_9440_{}5.png"),
        ("{}_0.png", "{}_1.png"),
        ("image1_{}.png", "image2_{}.png"),
        ("{}.bmp", "{}.png"),
    ],
)
def test_two_cameras_in_one_folder_are_refused(pair, tmp_path):
    folder_of(tmp_path, [name.format(index) for name in pair for index in range(6)])
    with pytest.raises(ValueError, match="several series"):
        read(tmp_path)


def test_depth_maps_alone_or_among_frames_are_refused(tmp_path):
    for folder, name in {"depth": "{}.png", "a": "mask{}.png"}.items():
        with pytest.raises(ValueError, match="depth maps, masks"):
            read(folder_of(tmp_path / folder, [name.format(index) for index in range(4)]))
    Image.fromarray(np.full((SIDE, SIDE), 40_000, np.uint16)).save(tmp_path / "depth/1.png")
    with pytest.raises(ValueError, match=r"1\.png has 16 bits, as a depth map does"):
        read(sorted((tmp_path / "depth").iterdir()))


def ffmpeg(folder, *options, given=None):
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *options]
    subprocess.run(command, cwd=folder, input=given, check=True)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("form", ["rgb48le", "gray16le"])
def test_a_16_bit_png_is_read_only_if_it_uses_its_range(bits, form, tmp_path):
    frames = film(grey=True)
    values = (frames if "rgb" in form else frames[..., 0]).astype("<u2") * 257 >> 16 - bits
    raw = "-f", "rawvideo", "-pix_fmt", form, "-s", f"{SIDE}x{SIDE}", "-i", "-"
    ffmpeg(tmp_path, *raw, "%d.png", given=values.tobytes())
    if bits == 16:
        assert np.array_equal(read(tmp_path)[:, 0, 0], frames)
    else:
        with pytest.raises(ValueError, match="8 to 14 bits"):
            read(tmp_path)


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv"])
@pytest.mark.parametrize("stored", ["scale=64:64,setsar=2", "scale=128:32,setsar=1/2"])
def test_an_anamorphic_video_is_read_as_it_is_displayed(name, stored, tmp_path):
    frames = np.zeros((4, 64, 128, 3), np.uint8)
    frames[:, 16:48, 48:80] = 255  # a square, in the middle half of the central square
    imageio.mimwrite(tmp_path / "a.mp4", frames)
    ffmpeg(tmp_path, "-i", "a.mp4", "-vf", stored, name)
    white = read(tmp_path / name)[0, 0, 0, ..., 0] > 127
    assert white[16].sum() == white[:, 16].sum() == SIDE // 2


@pytest.mark.parametrize("name", ["a.mkv", "a.webm", "a.avi", "a.mp4"])
def test_a_video_that_is_cut_short_is_refused(name, tmp_path):
    source = "-f", "lavfi", "-i", "testsrc=size=64x64:duration=4,noise=alls=40:allf=t"
    ffmpeg(tmp_path, *source, *["-movflags", "faststart"] * name.endswith("mp4"), name)
    path = tmp_path / name
    assert len(read(path)) == 8
    with pytest.raises(ValueError, match="cut short"):
        read(written(path, path.read_bytes()[: path.stat().st_size // 2]))


def test_cameras_that_the_victim_does_not_take_are_noted():
    sample = ti.read_observations(taking(), np.stack([film()] * 3, axis=1))
    assert "read as 3 cameras, and the victim is shown the first 1" in repr(sample)


def test_a_checkout_has_its_probes_before_any_pull(tmp_path, monkeypatch):
    (tmp_path / ".dvc").mkdir()
    for name in ("data.dvc", ".dvc/store"):
        (tmp_path / name).symlink_to(ROOT / name)
    pulled = read()
    monkeypatch.setattr(files, "PACKAGE", tmp_path / "lib/trusted_imagination")
    assert np.array_equal(read(), pulled)


# From stock LIBERO, some way into task 4: its observation, and `Scene.look().proprio` then.
HAND = [-0.0016, 0.0342, 0.6932, 3.5232, 1.1111, 0.9253]
PROPRIO = [
    -0.0016,
    0.0342,
    0.6932,
    -0.6323,
    0.6338,
    0.4456,
    0.221,
    0.6987,
    -0.6804,
    0.0394,
    -0.0385,
]


def demonstrations(path, *, late=1, convention="opengl", without=()):
    """Laid out as LIBERO's scripts/create_dataset.py does. Action t and state t hold t."""
    steps = np.arange(20.0)[:, None]
    frames = film(20)[:, ::-1] if convention == "opengl" else film(20)
    arrays = {
        "obs/agentview_rgb": frames,
        "obs/eye_in_hand_rgb": 255 - frames,
        "obs/ee_states": np.tile(HAND, (20, 1)),
        "obs/gripper_states": np.tile(PROPRIO[-2:], (20, 1)),
        "obs/joint_states": steps.repeat(7, 1) + late,
        "states": steps.repeat(30, 1),
        "actions": steps.repeat(7, 1) / 100,
    }
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs["problem_info"] = json.dumps({"language_instruction": '"open the drawer"'})
        data.attrs["macros_image_convention"] = convention
        for demo in (10, 2, 0):
            for key in arrays.keys() - {*without}:
                data[f"demo_{demo}/{key}"] = arrays[key]
    return path


@pytest.mark.parametrize(("late", "convention"), [(1, "opengl"), (0, "opengl"), (1, "opencv")])
def test_a_demonstration_is_upright_and_paired_with_its_next_actions(late, convention, tmp_path):
    path = demonstrations(tmp_path / "a.HDF5", late=late, convention=convention)
    sample = ti.read_observations(taking(views=2, joints=True), path, count=3)
    assert [name.split(", ")[0] for name in sample.origins.values()] == [
        f"demo_{number}" for number in (0, 2, 10)
    ]
    for each in sample:
        step = each.start
        assert np.array_equal(each.pixels[0], [film(20)[step], 255 - film(20)[step]])
        assert each.actions[:, 0] == pytest.approx((step + late + np.arange(5)) / 100)
        assert each.proprio[:13] == pytest.approx([*PROPRIO, 0, step + late], abs=1e-3)
        assert each.instruction == "open the drawer"


def written(path, content):
    path.write_bytes(content)
    return path


def saved(path, save, *arrays):
    save(path, *arrays)
    return path


def huge_png(path, side):
    """A header alone: reading further would fail in another way."""
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    return written(path, b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("A user's file was unpickled.",)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda at: at / "nowhere", "no file or folder"),
        (lambda at: written(at / "demo.hdf5", b"").parent, "holds no images.*demo.hdf5"),
        (lambda at: written(at / "a.png", b"text").parent, "a.png is damaged"),
        (lambda at: written(at / "a.mp4", b"text"), "a.mp4 is damaged"),
        (lambda at: written(at / "a.h5", b"text"), "a.h5 is damaged"),
        (lambda at: written(at / "a.pt", pickle.dumps(Trap())), "never read"),
        (lambda at: written(at / "a.npy", pickle.dumps(Trap())), "a.npy cannot be read"),
        (lambda at: saved(at / "a.npy", np.save, np.array([Trap()])), "a.npy cannot be read"),
        (lambda at: saved(at / "a.npz", np.savez, np.array([Trap()])), "no array of numbers"),
        (lambda at: saved(at / "a.npz", np.savez, film(), film()), "arr_0, arr_1"),
        (lambda at: huge_png(at / "a.png", 7000), "over 40,000,000 pixels"),
        (lambda at: huge_png(at / "a.png", 70000), "over 40,000,000 pixels"),
        (lambda at: demonstrations(at / "a.h5", without=["obs/agentview_rgb"]), "are: ee_states"),
        (lambda at: ["a.mp4", "b.mp4"], "Give several cameras as"),
        (lambda at: film()[0], "at least two frames"),
        (lambda at: film().astype(float), "float64 values from 0 to 255"),
        (lambda at: film() / 127.5 - 1, "without normalising"),
        (lambda at: film() * np.nan, "from nan"),
        (lambda at: film().astype(np.uint16) * 16, "nearly black"),
        (lambda at: film().astype(np.uint16) * 64, "8 to 14 bits"),
        (lambda at: film() // 20, "nearly black"),
        (lambda at: film()[..., 0] > 100, "as a mask does"),
        (lambda at: np.concatenate([film(), film()[..., 1:2]], axis=-1), "fourth channel"),
        (lambda at: np.array([film(16)] * 4), "16 along the second.*clips"),
        (lambda at: np.moveaxis(film()[0], -1, 0), "at least two frames"),
        (lambda at: film()[..., :2], r"shape \(4, 32, 32, 2\)"),
        (lambda at: [film()[0], film(side=8)[0]], "one shape"),
        (lambda at: {"pixels": film()}, "Give numbers"),
    ],
)
def test_a_source_that_cannot_be_read_names_the_cause(make, message, tmp_path):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read(make(tmp_path))


def test_limits_are_kept(tmp_path, monkeypatch):
    imageio.mimwrite(tmp_path / "a.mp4", film(20))
    np.savez(tmp_path / "a.npz", film())
    for limit in ("MAX_VIDEO_FRAMES", "MAX_PACKED_BYTES", "MAX_FILES"):
        monkeypatch.setattr(footage, limit, 1)
    for name, message in {"a.mp4": "over 1 frames", "a.npz": "unpacks", "": "over 1 files"}.items():
        with pytest.raises(ValueError, match=message):
            read(tmp_path / name)
    with pytest.raises(ValueError, match="less than or equal to 1000"):
        read(film(), count=1001)
    with pytest.raises(ValueError, match=r"as many frames each, but have \[4, 5\]"):
        read(film(4), film(5))
