"""One reader per layout. Each returns None for a tree that is not in its layout."""

from mmface_jax.data.sources import arl, casia, celeba, folder, imdb_wiki, tfds, utkface
from mmface_jax.data.sources.listing import Listing, Request
from mmface_jax.errors import UserError


def read_source(request: Request) -> Listing:
    if listing := tfds.read(request):
        return listing
    tree = request.tree
    unread = ", ".join(tree.unread_archives[:6])
    if not tree.images:
        cure = f"Unpack {unread}, and give the folder." if unread else "Check the path."
        raise UserError(f"There are no images in {tree.path}. {cure}")
    if unread:
        request.findings.notes.append(f"These archives are not read unless unpacked: {unread}.")
    for read in (celeba.read, imdb_wiki.read, casia.read, arl.read, utkface.read):
        if listing := read(request):
            return listing
    return celeba.with_official_split(folder.read(request), request)
