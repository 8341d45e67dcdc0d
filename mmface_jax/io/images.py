"""Decoding image files, and writing PNG and GIF files."""

import functools
import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from PIL import (
    ExifTags,
    Image,
    ImageCms,
    ImageFile,
    ImageOps,
    PngImagePlugin,
    UnidentifiedImageError,
)

from mmface_jax.errors import UserError
from mmface_jax.io import files

MAX_PIXELS = 120_000_000
SUFFIXES = {
    ".avif": "AVIF", ".bmp": "BMP", ".gif": "GIF", ".heic": "HEIF", ".heif": "HEIF",
    ".jfif": "JPEG", ".jpeg": "JPEG", ".jpg": "JPEG", ".pgm": "PPM", ".png": "PNG",
    ".ppm": "PPM", ".tif": "TIFF", ".tiff": "TIFF", ".webp": "WEBP",
}  # fmt: skip
# Sixteen-bit colour that spans this many values is displayable as it is, by its high byte.
_DISPLAYABLE_SPAN = 2**14
SYNTHETIC = "A synthetic face, made or altered by mmface_jax. It is not evidence of anyone's looks."
# IPTC's mark for a generative model's work, which photo tools show.
_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF '
    'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about="" '
    'xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" Iptc4xmpExt:DigitalSourceType='
    '"http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"/></rdf:RDF></x:xmpmeta>'
)

pillow_heif.register_heif_opener()
# `decode` applies its own limit, which lies between Pillow's warning and Pillow's error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(data: bytes) -> np.ndarray:
    """Decodes an image as a viewer shows it: upright, in sRGB, with transparency over white.

    Returns:
        [height, width, 1 or 3], usually uint8. Grey of more than 8 bits, and 16-bit colour that
        uses under a quarter of its range, keep their raw values as float32, because only the
        caller knows which values are black and white.
    """
    too_large = UserError(f"it has more than {MAX_PIXELS // 10**6} megapixels")
    try:
        image = Image.open(io.BytesIO(data), formats=sorted({*SUFFIXES.values()}))
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        raw = _raw_colour(image, data) if _is_16_bit_colour(image) else None
        return upright(image) if raw is None else raw
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise UserError("it is not an image, or its header is damaged") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, cv2.error) as error:
        raise UserError(f"it cannot be decoded ({error})") from None


def _is_16_bit_colour(image: ImageFile.ImageFile) -> bool:
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "PPM", "TIFF"):
        return False
    if image.format == "TIFF":
        return bool(np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) == 16)
    # Pillow states the depth only in the decoder's arguments: a raw mode, or PPM's largest value.
    return any(";16" in str(tile.args) or "65535" in str(tile.args) for tile in image.tile)


def _raw_colour(image: Image.Image, data: bytes) -> np.ndarray | None:
    """Decodes with OpenCV, because Pillow drops the low byte. None means that Pillow's will do."""
    stored = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if stored is None or stored.ndim != 3:
        return None
    rgb = stored[..., 2::-1].astype(np.float32)
    if stored.shape[-1] == 4:
        white = rgb.max(where=stored[..., 3:] > 0, initial=0)
        rgb = white + (rgb - white) * (stored[..., 3:] / np.float32(65535))
    if np.ptp(rgb) >= _DISPLAYABLE_SPAN:
        return None
    layers = [Image.fromarray(rgb[..., channel]) for channel in range(3)]
    if image.format != "TIFF":  # OpenCV has applied a TIFF's orientation already.
        for layer in layers:
            layer.info["exif"] = image.getexif().tobytes()
    return np.concatenate([upright(layer) for layer in layers], axis=-1)


def upright(image: Image.Image) -> np.ndarray:
    """Converts an open Pillow image as `decode` does. It may modify `image`."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return np.asarray(image, np.float32)[..., None]
    return np.atleast_3d(np.asarray(_as_viewed(image)))


def _as_viewed(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert(mode)
    if profile and image.mode in ("RGB", "CMYK") and (transform := _to_srgb(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == mode else image.convert(mode)


@functools.lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source, target = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except ImageCms.PyCMSError:
        return None  # Viewers ignore a broken profile too.


def to_uint8(
    pixels: np.ndarray, black: float | np.ndarray = -1.0, white: float | np.ndarray = 1.0
) -> np.ndarray:
    scaled = np.nan_to_num((pixels - black) * (255 / (white - black)))
    return np.asarray(np.rint(scaled.clip(0, 255)), np.uint8)


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    return np.broadcast_to(pixels, (*pixels.shape[:-1], 3))


def grid(modalities: Sequence[np.ndarray], columns: int = 8, min_size: int = 64) -> np.ndarray:
    """Lays out [count, size, size, channels] per modality, each face above its other modalities."""
    faces = np.concatenate([as_rgb(images) for images in modalities], axis=1)
    zoom = max(1, min_size // faces.shape[2])
    faces = faces.repeat(zoom, axis=1).repeat(zoom, axis=2)
    columns = min(columns, len(faces))
    faces = np.pad(faces, ((0, -len(faces) % columns), (1, 1), (1, 1), (0, 0)), constant_values=255)
    _, height, width, _ = faces.shape
    return (
        faces.reshape(-1, columns, height, width, 3).swapaxes(1, 2).reshape(-1, columns * width, 3)
    )


def to_pil(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def save_png(
    pixels: np.ndarray,
    path: str | Path,
    synthetic: bool = True,
    text: Mapping[str, str] | None = None,
) -> None:
    """Writes uint8 [height, width, channels], marked as synthetic, over any file at `path`."""
    if pixels.dtype != np.uint8 or pixels.ndim != 3:
        raise UserError(
            f"Give one uint8 [height, width, channels], not {pixels.dtype} {pixels.shape}."
        )
    info = PngImagePlugin.PngInfo()
    if synthetic:
        info.add_text("Description", SYNTHETIC)
        info.add_itxt("XML:com.adobe.xmp", _XMP)
    for key, value in (text or {}).items():
        info.add_text(key, value)
    to_pil(pixels).save(buffer := io.BytesIO(), "PNG", pnginfo=info, compress_level=1)
    files.write_bytes(Path(path), buffer.getvalue())


def has_mark(path: Path, mark: str) -> bool:
    """Whether a file is a PNG with that text key from `save_png`."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return mark in image.info
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def save_gif(frames: Sequence[np.ndarray], path: Path) -> None:
    """Writes an animation that loops forwards and then backwards."""
    first, *rest = map(to_pil, [*frames, *frames[-2:0:-1]])
    buffer = io.BytesIO()
    first.save(
        buffer, "GIF", save_all=True, append_images=rest, duration=80, loop=0, comment=SYNTHETIC
    )
    files.write_bytes(path, buffer.getvalue())
