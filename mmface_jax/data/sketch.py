"""Deriving a sketch from a photo, for data that has only one modality."""

import cv2
import numpy as np


def sketch(photo: np.ndarray) -> np.ndarray:
    """Colour dodge: grey divided by its blur, whose kernel is 21 px wide at 256 px."""
    grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY) if photo.shape[-1] == 3 else photo[..., 0]
    # The offset keeps flat black areas blank, like every other flat area.
    lifted = grey.astype(np.float32) + 1
    blur = cv2.GaussianBlur(lifted, (0, 0), 3.5 * len(grey) / 256)
    return cv2.divide(lifted, blur, scale=255, dtype=cv2.CV_8U)[..., None]
