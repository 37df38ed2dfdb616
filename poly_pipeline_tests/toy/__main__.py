"""Runs a module as if the toy lay in the package: `python -m poly_pipeline_tests.toy MODULE ARGUMENT...`."""

import runpy
import sys
from pathlib import Path

from poly_pipeline.model import events, tables

for package in (events, tables):
    package.__path__.append(str(Path(__file__).with_name(package.__name__.rpartition(".")[2])))
sys.argv.pop(0)
runpy.run_module(sys.argv[0], run_name="__main__")
