"""The one image reader, and the pictures that the commands write."""

import functools
import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, PngImagePlugin, UnidentifiedImageError

from mmface_jax.errors import UserError

MAX_PIXELS = 120_000_000
SUFFIXES = {
    ".avif": "AVIF", ".bmp": "BMP", ".gif": "GIF", ".heic": "HEIF", ".heif": "HEIF",
    ".jfif": "JPEG", ".jpeg": "JPEG", ".jpg": "JPEG", ".pgm": "PPM", ".png": "PNG",
    ".ppm": "PPM", ".tif": "TIFF", ".tiff": "TIFF", ".webp": "WEBP",
}  # fmt: skip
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
    """The picture that a viewer shows: upright, in sRGB, with transparency over white.

    Returns:
        [height, width, 1 or 3]. It is uint8, except that grey of more than 8 bits keeps its raw
        values as float32, since only the caller knows which of them are black and white.
    """
    too_large = UserError(f"it has more than {MAX_PIXELS // 10**6} megapixels")
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=sorted({*SUFFIXES.values()}))
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        return upright(image)
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise UserError("it is not an image, or its header is damaged") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UserError(f"it cannot be decoded ({error})") from None


def upright(image: Image.Image) -> np.ndarray:
    """`decode`, for an open image, which it may change."""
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


def to_uint8(pixels: np.ndarray, black: Any = -1.0, white: Any = 1.0) -> np.ndarray:
    scaled = np.nan_to_num((pixels - black) * (255 / (white - black)))
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)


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
    to_pil(pixels).save(path, "PNG", pnginfo=info, compress_level=1)


def has_mark(path: Path, mark: str) -> bool:
    """Whether a file is a PNG with that text key from `save_png`."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return mark in image.info
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def save_gif(frames: Sequence[np.ndarray], path: Path) -> None:
    """An animation that plays forwards, then backwards, for ever."""
    first, *rest = map(to_pil, [*frames, *frames[-2:0:-1]])
    first.save(
        path, "GIF", save_all=True, append_images=rest, duration=80, loop=0, comment=SYNTHETIC
    )
