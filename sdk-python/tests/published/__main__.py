"""Prints the packages that the cases on one version of Hermes need."""

import sys

from published.cases import CASES

for case in CASES:
    if case.hermes == sys.argv[1]:
        for package in case.packages:
            print(package)
