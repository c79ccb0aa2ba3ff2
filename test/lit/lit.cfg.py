"""Tests of single passes on MLIR text. Run them with `lit build/test/lit`."""

import os

import lit.formats

config.name = "demi"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
# `not`, `count` and `split-file` stand beside FileCheck.
config.environment["PATH"] = os.pathsep.join([*config.tool_folders, config.environment["PATH"]])
# RUN lines write these bare, and the checkout's path may hold spaces.
config.substitutions += [(name, f'"{name}"') for name in ("%s", "%S", "%t")]
