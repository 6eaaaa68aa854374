"""Parse each bundled config once for the whole suite."""

import functools

from shiftvit_mm.utils.config_files import find_config, load_config

_parse = functools.cache(load_config)


def bundled_config(name, options=None):
    """What `load_config` returns for a bundled config's name or path. Each caller gets a copy."""
    return load_config(_parse(find_config(name)), options)
