"""CelebA and CelebA-HQ (Liu et al., 2015; Karras et al., 2018)."""

from pathlib import Path

from mmface_jax.data import pixels
from mmface_jax.data.sources import folder
from mmface_jax.data.sources.listing import FILE, IDENTITY, Listing, Request
from mmface_jax.data.sources.matching import join
from mmface_jax.data.tree import Tree, basename, without_suffix
from mmface_jax.errors import UserError
from mmface_jax.io import tables
from mmface_jax.io.tables import Table

HQ_LIST = "celebamask-hq-attribute-anno.txt"
LISTS = ("list_attr_celeba.txt", "list_attr_celeba.csv")
_MAPPING = "CelebA-HQ-to-CelebA-mapping.txt"
_PARTITIONS = ("list_eval_partition.txt", "list_eval_partition.csv")
_ALIGNED_SHAPE = (218, 178)


def _rows(name: str, data: bytes) -> list[tuple[int, str]]:
    lines = enumerate(tables.decode_text(name, data).replace(",", " ").splitlines(), 1)
    return [(number, line) for number, line in lines if len(line.split(maxsplit=1)) > 1]


def attribute_list(name: str, data: bytes) -> Table:
    """Reads a count line, a header with no file column, and the rows; or Kaggle's CSV copy."""
    if name.lower().endswith(".csv"):
        return tables.read_table(name, data, FILE)
    lines = _rows(name, data)
    if len(lines) < 2:
        raise UserError(f"{name} lists no images. Download it again.")
    header = [word for word in lines[0][1].split() if word not in FILE]
    return Table.of(name, ["file", *header], ((n, line.split()) for n, line in lines[1:]))


def _lookup(request: Request, *names: str, nearby: bool = True) -> dict[str, str]:
    """Reads one of CelebA's lists, as each line's last word by its first without the suffix.

    With `nearby`, it may also lie where the download has it relative to the labels or the images.
    """
    tree, labels = request.tree, Path(request.options.labels)
    starts = [labels, tree.path] if labels.is_file() else [tree.path]
    outside = (
        parent / place / name
        for start in starts
        for parent in start.resolve().parents[:2]
        for place in ("", "Eval", "Anno")
        for name in names
    )
    if inside := tree.named(*map(str.lower, names)):
        lines = _rows(inside, tree.read(inside))
    elif nearby and (path := next(filter(Path.is_file, outside), None)):
        lines = _rows(str(path), path.read_bytes())
    else:
        return {}
    return {without_suffix(words[0]): words[-1] for _, line in lines if (words := line.split())}


def _add_official_columns(table: Table, keys: list[str], request: Request) -> None:
    """Adds the identity and the split of each row, given its CelebA file name without a suffix."""
    identities = _lookup(request, "identity_CelebA.txt")
    if not table.find(*IDENTITY) and any(key in identities for key in keys):
        table.columns["identity"] = [identities.get(key, "") for key in keys]
    partition = _lookup(request, *_PARTITIONS)
    parts = table.get("split") or [partition.get(key, "") for key in keys]
    if any(parts):
        official = {"": "train", "0": "train", "1": "test", "2": "test"}
        table.columns[table.find("split") or "split"] = [official.get(p, p) for p in parts]
    else:
        request.findings.notes.append(
            f"CelebA's official split is not used, because no {_PARTITIONS[0]} lists these "
            "images. Put it beside the attribute list."
        )


def with_official_split(listing: Listing, request: Request) -> Listing:
    """Gives CelebA's images their official split when they have the user's own table, or none."""
    keys = [without_suffix(basename(files[0])) for files in listing.files]
    path = f"{request.tree.path.resolve().name}/{listing.files[0][0]}".lower()
    numbered = all(len(key) == 6 and key.isdecimal() for key in keys)
    if numbered and "celeba" in path and "hq" not in path:
        _add_official_columns(listing.table, keys, request)
    return listing


def _numbered(tree: Tree, prefer: str) -> list[str]:
    """The photos, as opposed to the masks or the unaligned originals that come with them."""
    names = [name for name in tree.images if without_suffix(basename(name)).isdecimal()]
    return [name for name in names if prefer in name.lower()] or names


def read(request: Request) -> Listing | None:
    tree = request.tree
    hq_list = request.labels_named(HQ_LIST)
    found = hq_list or request.labels_named(*LISTS)
    if not found:
        return None
    # A mapping outside the tree does not show that these images are CelebA-HQ's.
    mapping = _lookup(request, _MAPPING, nearby=bool(hq_list))
    table, is_hq = attribute_list(*found), bool(hq_list or mapping)
    names = _numbered(tree, "celeba-hq-img" if is_hq else "img_align")
    if not names:
        raise UserError(f"{tree.path} has CelebA's labels, but no images named by number.")
    numbers = [int(without_suffix(basename(name))) for name in names]
    cells = table.get(*FILE) or []
    keys = [without_suffix(cell) for cell in cells]
    rows = {int(key): row for row, key in enumerate(keys) if key.isdecimal()}
    originals = dict(zip(rows, (keys[row] for row in rows.values()), strict=True))
    if mapping:
        originals = {int(k): without_suffix(v) for k, v in mapping.items() if k.isdecimal()}
    if is_hq and not hq_list:
        rows = {n: rows[int(key)] for n, key in originals.items() if int(key) in rows}
    # Some copies count their images from 1. They lack the first number and go one past the last.
    offset = int(is_hq and 0 in rows and min(numbers) > 0 and max(numbers) == max(rows) + 1)
    if is_hq and not offset and min(numbers) == 1 and 0 in rows:
        raise UserError(
            f"The images in {tree.path} start at 1 and the list at 0, and the set is not complete "
            "enough to tell whether they are shifted. Add image 0, or renumber them from 0."
        )

    by_number = dict(zip((number - offset for number in numbers), names, strict=True))
    present = [number for number in rows if number in by_number]
    request.findings.skip(
        (cells[row] for number, row in rows.items() if number not in by_number),
        "it has a row but no image",
    )
    table = table.take([rows[number] for number in present])
    table.columns[table.find(*FILE) or "file"] = [by_number[number] for number in present]
    if mapping or not is_hq:
        _add_official_columns(table, [originals.get(number, "") for number in present], request)
    listing = folder.unlabelled("CelebA-HQ" if is_hq else "CelebA", names, tree.read)
    # The unaligned originals have the same file names, so only their shapes tell them apart.
    shapes = {image.shape[:2] for image in pixels.readable(tree.read, names[:8])}
    listing.aligned = is_hq or shapes == {_ALIGNED_SHAPE}
    return join(listing, table, request.findings)
