"""Chooses the cases. The options exist only if this folder is an argument of pytest."""

from published.cases import CASES


def pytest_addoption(parser):
    parser.addoption(
        "--all-published",
        action="store_true",
        help="run every case, in the environments that scripts/published makes",
    )
    parser.addoption(
        "--without-import",
        action="store_true",
        help="run both sides in Hermes, to check that a case repeats itself",
    )


def pytest_generate_tests(metafunc):
    wants_all = metafunc.config.getoption("all_published", False)
    cases = [case for case in CASES if wants_all or case.in_ci]
    metafunc.parametrize("case", cases, ids=_title)


def _title(case):
    source = case.packages[0] if case.packages else case.name
    return f"{source} on {case.hermes} {'stays' if case.stays else 'moves'}"
