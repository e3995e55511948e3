"""These tests are written in the syntax of newer Pythons, which older ones cannot import."""

import sys

NEEDS = {"test_type_statement.py": (3, 12), "test_lazy_annotations.py": (3, 14)}
collect_ignore = [name for name, version in NEEDS.items() if sys.version_info < version]
