"""Shows where the cache is and how large, or clears it.

Usage: hrl cache [--clear]

Example: hrl cache --clear
"""

from absl import flags


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_bool(
        "clear",
        False,
        "Remove all that can be computed again, while nothing is running. Downloads stay.",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    from hrl_jax import cache

    limit = cache.limit_in_bytes()
    if values["clear"].value:
        cache.clear()
    print(cache.cache_root())
    for kind in (*cache.COMPUTED, *cache.KEPT):
        if size := sum(status.st_size for status in cache.entries(kind).values()):
            print(f"  {kind:<12}{size / 1e6:>10,.1f} MB")
    print(f"HRL_CACHE moves it. HRL_CACHE_GB, now {limit / 1e9:g}, limits all but the downloads.")
