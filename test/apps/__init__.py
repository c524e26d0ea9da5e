"""Debian's own MPI applications, as test/apps/run uses them."""
