"""Folders, archives and PyTorch's zip files, opened down to the plain files in them."""
