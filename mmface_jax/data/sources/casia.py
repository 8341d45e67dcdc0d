"""CASIA NIR-VIS 2.0 (Li et al., 2013). It has no attributes, so users add a table."""

import re

from mmface_jax.data.sources import folder
from mmface_jax.data.sources.listing import Listing, Request

_IMAGE = re.compile(r"(?:^|/)s\d/(NIR|VIS)(_128x128)?/(\d+)/[^/]+$", re.IGNORECASE)


def read(request: Request) -> Listing | None:
    matches = [match for name in request.tree.images if (match := _IMAGE.search(name))]
    if not matches:
        return None
    crops = [match for match in matches if match[2]]
    rows: dict[tuple[str, ...], list[str]] = {
        (match.string,): ["nir" if match[1].upper() == "NIR" else "visible", match[3]]
        for match in crops or matches
    }
    listing = Listing.from_names("CASIA NIR-VIS 2.0", request.tree, ["modality", "identity"], rows)
    listing.aligned = bool(crops)
    # Protocol lists, and so users' tables, name the originals even where the crops are used.
    listing.aliases = [re.sub(r"(?i)_128x128/", "/", files[0]) for files in listing.files]
    return folder.with_labels(listing, request)
