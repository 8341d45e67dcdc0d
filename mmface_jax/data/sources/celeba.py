"""CelebA and CelebA-HQ (Liu et al., 2015; Karras et al., 2018)."""

from mmface_jax.data.sources import folder
from mmface_jax.data.sources.listing import FILE, Listing, Request
from mmface_jax.data.sources.matching import join
from mmface_jax.data.tree import Tree, basename, without_suffix
from mmface_jax.errors import UserError
from mmface_jax.io import tables
from mmface_jax.io.tables import Table

HQ_LIST = "celebamask-hq-attribute-anno.txt"
LISTS = ("list_attr_celeba.txt", "list_attr_celeba.csv")
_MAPPING = "celeba-hq-to-celeba-mapping.txt"


def _rows(name: str, data: bytes) -> list[tuple[int, str]]:
    lines = enumerate(tables.decode_text(name, data).replace(",", " ").splitlines(), 1)
    return [(number, line) for number, line in lines if len(line.split(maxsplit=1)) > 1]


def attribute_list(name: str, data: bytes) -> Table:
    """A count, the names with none for the file column, then the rows. Kaggle's is a CSV."""
    if name.lower().endswith(".csv"):
        return tables.read_table(name, data, FILE)
    lines = _rows(name, data)
    if len(lines) < 2:
        raise UserError(f"{name} lists no images. Download it again.")
    header = [word for word in lines[0][1].split() if word not in FILE]
    return Table.of(name, ["file", *header], ((n, line.split()) for n, line in lines[1:]))


def _lookup(tree: Tree, *names: str) -> dict[str, str]:
    """The last word of each line of a side file, by its first word without the suffix."""
    name = tree.named(*names)
    rows = (line.split() for _, line in _rows(name, tree.read(name))) if name else ()
    return {without_suffix(row[0]): row[-1] for row in rows}


def _numbered(tree: Tree, prefer: str) -> list[str]:
    """The photos, as opposed to the masks or the unaligned originals that come with them."""
    names = [name for name in tree.images if without_suffix(basename(name)).isdecimal()]
    return [name for name in names if prefer in name.lower()] or names


def read(request: Request) -> Listing | None:
    tree = request.tree
    mapping = _lookup(tree, _MAPPING)
    hq_list = request.labels_named(HQ_LIST)
    found = hq_list or request.labels_named(*LISTS)
    if not found:
        return None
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
    for column, side in (
        ("identity", _lookup(tree, "identity_celeba.txt")),
        ("split", _lookup(tree, "list_eval_partition.txt", "list_eval_partition.csv")),
    ):
        if side and (mapping or not is_hq):
            table.columns[column] = [side.get(originals.get(number, ""), "") for number in present]
    if partitions := table.get("split"):
        table.columns["split"] = ["test" if part in ("1", "2") else "train" for part in partitions]
    listing = folder.unlabelled("CelebA-HQ" if is_hq else "CelebA", names, tree.read)
    listing.aligned = "img_celeba/" not in names[0]
    return join(listing, table, request.findings)
