"""List and read the members of zips and tars where they lie, on disk or in an object store."""
