#!/bin/sh
# Generates configure and Makefile.in.
set -e
cd "$(dirname "$0")"
mkdir -p build-aux/m4
exec autoreconf --install "$@"
