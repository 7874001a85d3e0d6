"""Run result notebooks on the shipped artifacts, so that tests can call what they define."""

import contextlib
import functools
import tempfile

from conftest import ROOT

from trusted_imagination.pipeline import plain
from trusted_imagination.report.claims import Claim


def run(prefix, output, **parameters):
    (notebook,) = ROOT.glob(f"notebooks/{prefix}*.ipynb")
    with contextlib.chdir(ROOT):
        return plain.run(notebook, output=str(output), **parameters)


@functools.cache
def defined(prefix):
    with tempfile.TemporaryDirectory() as output:
        return run(prefix, output)


def stated(prefix):
    """The claims that a notebook states, in order."""
    groups = [each if isinstance(each, list) else [each] for each in defined(prefix).values()]
    found = [each for group in groups for each in group if isinstance(each, Claim)]
    return list(dict.fromkeys(found))
