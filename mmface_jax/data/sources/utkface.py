"""UTKFace (Zhang, Song and Qi, 2017): AGE_GENDER_RACE_TIMESTAMP.jpg, where gender 0 is male."""

import re

from mmface_jax.data.sources.listing import Listing, Request
from mmface_jax.data.tree import basename

_NAME = re.compile(r"(\d{1,3})_((?:\d?_){0,2})\d{14,} ?(?:\.?jpg)?(\.chip)?\.\w+", re.IGNORECASE)


def read(request: Request) -> Listing | None:
    tree = request.tree
    matches = {name: match for name in tree.images if (match := _NAME.fullmatch(basename(name)))}
    if request.options.labels or len(matches) <= len(tree.images) / 2:
        return None
    request.findings.skip((n for n in tree.images if n not in matches), "its name has no labels")
    rows: dict[tuple[str, ...], list[str]] = {}
    seen = set()
    for name, match in matches.items():
        if basename(name) in seen:  # Common downloads hold the same faces in several folders.
            request.findings.skip([name], "it is a copy of another")
            continue
        seen.add(basename(name))
        *fields, _ = match[2].split("_")
        # With one field missing there is no telling whether the other is the gender or the race.
        gender = fields[0] if len(fields) == 2 else ""
        rows[(name,)] = [match[1], {"0": "1", "1": "0"}.get(gender, "")]
    listing = Listing.from_names("UTKFace", tree, ["age", "Male"], rows)
    listing.aligned = all(match[3] for match in matches.values())
    return listing
