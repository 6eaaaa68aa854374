"""mmengine finds `mmdet::` configs through `pkg_resources`, which warns on every import.

Users cannot act on the warning: our requirements already hold setuptools where it is needed.
"""

import warnings


def silence() -> None:
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
