"""Images, tables, archives, atomic files, buckets and pretrained weights."""
