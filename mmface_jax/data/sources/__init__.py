"""One reader per layout. Each returns None for a tree that is not in its layout."""

from mmface_jax.data.sources import arl, casia, celeba, folder, imdb_wiki, tfds, utkface
from mmface_jax.data.sources.listing import Listing, Request
from mmface_jax.errors import UserError


def read_source(request: Request) -> Listing:
    if listing := tfds.read(request):
        return listing
    if not request.tree.images:
        raise UserError(f"There are no images in {request.tree.path}. Check the path.")
    for layout in (celeba, imdb_wiki, casia, arl, utkface):
        if listing := layout.read(request):
            return listing
    return folder.read(request)
