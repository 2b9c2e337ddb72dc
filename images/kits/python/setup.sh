#!/bin/sh
set -eu
pip install --no-cache-dir --root-user-action=ignore uv
uv --version
