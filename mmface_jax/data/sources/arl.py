"""The ARL polarimetric thermal set (Hu et al., 2016). Users add a table of attributes."""

import re

from mmface_jax.data.sources import folder
from mmface_jax.data.sources.listing import Listing, Request

_VISIBLE = re.compile(r"(?:^|/)Visible/(?:.*/)?([A-Z]\d+)_[^/]*_VI_[^/]+$", re.IGNORECASE)
_S0 = re.compile(r"(?:^|/)Polarimetric/(?:.*/)?([A-Z]\d+)_[^/]*_S(0)_[^/]+$", re.IGNORECASE)


def read(request: Request) -> Listing | None:
    tree = request.tree
    registered = [name for name in tree.images if "registered" in name.lower().split("/")]
    present = set(tree.images)
    rows: dict[tuple[str, ...], list[str]] = {}
    for name in registered or tree.images:
        if match := _VISIBLE.search(name):
            rows[(name,)] = ["visible", match[1]]
        elif match := _S0.search(name):
            rows[(name,)] = ["s0", match[1]]
            stokes = tuple(name[: match.start(2)] + i + name[match.end(2) :] for i in "012")
            if all(part in present for part in stokes):
                rows[stokes] = ["polarimetric", match[1]]
            else:
                request.findings.skip([name], "it has no S1 and S2 to be stacked with")
    if all(modality == "visible" for modality, _ in rows.values()):
        return None
    listing = Listing.from_names("ARL polarimetric", tree, ["modality", "identity"], rows)
    return folder.with_labels(listing, request)
