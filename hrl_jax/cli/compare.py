"""Tells whether runs differ by more than noise: each against the first, on the same images.

Usage: hrl compare RUN RUN ... [FLAGS]
Another tool's predictions file may stand in for any run but one.

Example: hrl compare runs/baseline runs/hrl --out=table.md --out=table.tex
"""

from pathlib import Path

from absl import flags

from hrl_jax.errors import UserError


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string(
        "out",
        [],
        "Also write the table: Markdown to a .md, LaTeX to a .tex, every figure to a .json. "
        "May be repeated.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "split",
        "",
        "test, the default where the runs have one, or validation, for choosing between recipes.",
        flag_values=values,
    )
    flags.DEFINE_multi_string("runs", [], "A run; the same as naming it alone.", flag_values=values)


def claim_arguments(values: flags.FlagValues, unparsed: list[str]) -> list[str]:
    values["runs"].value = [*values.runs, *(word for word in unparsed if not word.startswith("-"))]
    return [word for word in unparsed if word.startswith("-")]


def run(values: flags.FlagValues) -> None:
    from hrl_jax.files import write_text
    from hrl_jax.pipeline.compare import compare
    from hrl_jax.pipeline.finished import check_not_part_of_a_run
    from hrl_jax.report.comparison import FORMATS, as_text

    outs = [Path(out).expanduser() for out in values.out]
    for out in outs:
        if out.suffix.lower() not in FORMATS:
            raise UserError(f"--out must end in one of {', '.join(FORMATS)}, unlike {out}.")
        check_not_part_of_a_run(out)
    comparison = compare(*values.runs, split=values.split)
    for out in outs:
        write_text(out, FORMATS[out.suffix.lower()](comparison) + "\n")
    print(as_text(comparison))
