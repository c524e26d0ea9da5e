"""Builds and runs tests from MPICH's own suite."""
