"""The commands, their options and their help. The work is in the modules that they import."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

from distspace.cli.options import (
    Dates,
    Decimal,
    Encoding,
    Exposure,
    Ignore,
    Missing,
    ModelPath,
    Separator,
    Sheet,
    TablePath,
    Weight,
    one_of,
)
from distspace.cli.terminal import note, say
from distspace.support.atomic import check_output

if TYPE_CHECKING:
    from distspace.cli.reader.cells import Source

UsageError: Any = typer.BadParameter.__base__  # from Click, or from Typer's own copy of it

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


class _Command(TyperCommand):
    """A command that refuses a second value for an option, and prints each warning as a note."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if given.count(option) > 1 and not option.multiple:
                raise typer.BadParameter("it is given more than once", ctx, option)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("default", category=UserWarning, module="distspace|typer")
            warnings.showwarning = lambda message, *_, **__: note(str(message))
            return super().invoke(ctx)


def _source(context: typer.Context) -> "Source":
    """The command's table, with the options that say how to read it."""
    from distspace.cli.reader.cells import Source

    given = context.params
    return Source(
        Path(given["table"]),
        encoding=given["encoding"],
        separator=given["separator"],
        sheet=given["sheet"],
        decimal={"point": ".", "comma": ","}.get(given["decimal"]),
        dates=given.get("dates"),
        missing=tuple(given.get("missing") or ()),
    )


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"distspace {version('distspace')}")
        raise typer.Exit


@app.callback()
def distspace(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train a distribution over models on a table, and predict with it.

    Start with `distspace demo`.
    """


@app.command(cls=_Command)
def demo() -> None:
    """Fit and test on a real table, with no download."""
    from distspace.cli.demo import run_demo

    run_demo()


@app.command(cls=_Command)
def fit(
    context: typer.Context,
    table: TablePath,
    target: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    effort: Annotated[
        str, one_of("fast", "balanced", "best", help="More effort, lower error.")
    ] = "balanced",
    task: Annotated[
        str,
        one_of(
            "auto",
            "regression",
            "classification",
            help="Text, two values or a few small whole numbers are taken for classes.",
        ),
    ] = "auto",
    ignore: Ignore = None,
    category: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Read it as categories. Repeatable.")
    ] = None,
    number: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Read it as numbers. Repeatable.")
    ] = None,
    text: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Read its words. Repeatable.")
    ] = None,
    weight: Weight = None,
    exposure: Exposure = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Rows of one group are held out together.")
    ] = None,
    time: Annotated[
        str | None,
        Option(metavar="COLUMN", help="It orders the rows: score on later ones, follow trends."),
    ] = None,
    increasing: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The prediction may only rise with it. Repeatable."),
    ] = None,
    decreasing: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The prediction may only fall with it. Repeatable."),
    ] = None,
    match_case: Annotated[
        bool, Option("--match-case", help="Keep apart labels that differ only in letter case.")
    ] = False,
    loss: Annotated[
        str | None,
        one_of(
            "squared",
            "huber",
            "quantile",
            "poisson",
            "tweedie",
            "gamma",
            help="For a regression; squared unless given.",
        ),
    ] = None,
    quantile: Annotated[
        float | None, Option(metavar="LEVEL", help="Predict this quantile, such as 0.9.")
    ] = None,
    no_distribution: Annotated[
        bool, Option("--no-distribution", help="Fit sooner, with one width for every interval.")
    ] = False,
    repeats: Annotated[
        str,
        one_of(
            "auto",
            "copies",
            "observations",
            help="What equal rows are: copies share a fold, observations need not.",
        ),
    ] = "auto",
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="Stop growing, and weigh what has grown.")
    ] = None,
    jobs: Annotated[
        int | None, Option(min=1, metavar="N", help="Threads; every core unless given.")
    ] = None,
    seed: Annotated[
        int, Option(min=0, max=2**32 - 1, metavar="N", help="The same seed, the same model.")
    ] = 0,
    decimal: Decimal = None,
    dates: Dates = None,
    missing: Missing = None,
    sheet: Sheet = None,
    separator: Separator = None,
    encoding: Encoding = None,
) -> None:
    """Train a model on a table, and score it out of fold.

    Example: distspace fit houses.csv --target price -o houses.dsm
    """
    check_output(output, [table])
    from distspace.cli.beside import Beside
    from distspace.cli.training import fit_file

    settings: dict[str, Any] = {
        "effort": effort,
        "repeats": repeats,
        "time_limit": time_limit,
        "n_jobs": jobs,
        "random_state": seed,
    }
    if loss or quantile is not None:
        if task == "classification" or (quantile is not None and loss not in (None, "quantile")):
            raise ValueError("--loss is for a regression, and --quantile for its quantile loss")
        task = "regression"
        settings |= {"loss": loss or "quantile"} | (
            {} if quantile is None else {"quantile": quantile}
        )
    if no_distribution:
        settings["distribution"] = False
    if exposure is not None:
        if task == "classification":
            raise ValueError("--exposure is for a regression")
        task = "regression"
    kinds = _merge(category=category, number=number, text=text)
    signs = _merge(increasing=increasing, decreasing=decreasing)
    if signs:
        settings["monotone"] = {
            name: 1 if way == "increasing" else -1 for name, way in signs.items()
        }
    if time is not None:
        settings["time"] = time
    beside = Beside(weight, exposure, group)
    given = target, output, task, ignore or (), kinds, match_case, beside
    fit_file(_source(context), *given, **settings)


def _merge(**options: list[str] | None) -> dict[str, str]:
    """The option that names each column, where only one of these may."""
    chosen: dict[str, str] = {}
    for option, names in options.items():
        for name in names or ():
            if chosen.setdefault(name, option) != option:
                raise ValueError(
                    f"column {name!r} is given to both --{chosen[name]} and --{option}"
                )
    return chosen


@app.command(cls=_Command)
def predict(
    context: typer.Context,
    model: ModelPath,
    table: TablePath,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="A .csv, .tsv, .csv.gz or .parquet file."),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy it to the output. Repeatable.")
    ] = None,
    coverage: Annotated[
        float | None,
        Option(metavar="SHARE", help="For a regression's interval; 0.9 unless given."),
    ] = None,
    quantile: Annotated[
        list[float] | None, Option(metavar="LEVEL", help="Also write this quantile. Repeatable.")
    ] = None,
    exposure: Exposure = None,
    decimal: Decimal = None,
    dates: Dates = None,
    missing: Missing = None,
    sheet: Sheet = None,
    separator: Separator = None,
    encoding: Encoding = None,
) -> None:
    """Write a prediction for each row of a table.

    Each comes with its class probabilities, or with an interval. The output is CSV on standard
    output, unless -o names a file.

    Example: distspace predict houses.dsm new.csv --keep id -o prices.csv
    """
    output = None if str(output) in ("-", "/dev/stdout") else output
    if output is not None:
        check_output(output, [table, model])
    from distspace.cli.predicting import predict_file

    predict_file(model, _source(context), output, keep or (), coverage, quantile or (), exposure)


@app.command(cls=_Command)
def evaluate(
    context: typer.Context,
    model: ModelPath,
    table: TablePath,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="The true values; as in training unless given.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw a regression's distributions to this file.")
    ] = None,
    along: Annotated[
        str | None, Option(metavar="COLUMN", help="The plot's axis; the date unless given.")
    ] = None,
    weight: Weight = None,
    exposure: Exposure = None,
    decimal: Decimal = None,
    dates: Dates = None,
    missing: Missing = None,
    sheet: Sheet = None,
    separator: Separator = None,
    encoding: Encoding = None,
) -> None:
    """Score a model on a table that has the true values.

    Example: distspace evaluate houses.dsm test.csv
    """
    if plot is not None:
        check_output(plot, [model, table])
    elif along is not None:
        raise ValueError("--along is for --plot")
    from distspace.cli.evaluating import evaluate_file

    evaluate_file(model, _source(context), target, plot, along, weight, exposure)


@app.command(cls=_Command)
def show(
    model: ModelPath,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw it, to a .png, .svg or .pdf file.")
    ] = None,
) -> None:
    """Describe a model: score, families and importances.

    Example: distspace show houses.dsm --plot houses.png
    """
    if plot is not None:
        check_output(plot, [model])
    from distspace.cli.showing import show_file

    show_file(model, plot)


@app.command(cls=_Command)
def stack(
    context: typer.Context,
    table: TablePath,
    target: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The true values. Without it, columns are log densities."),
    ] = None,
    loss: Annotated[
        str | None,
        one_of(
            "squared",
            "huber",
            "quantile",
            "poisson",
            "logistic",
            "log_score",
            help="Unless given: log_score for densities and probabilities, else squared.",
        ),
    ] = None,
    ignore: Ignore = None,
    log: Annotated[
        bool | None, Option("--log/--no-log", help="Whether the densities are logarithms.")
    ] = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    separator: Separator = None,
    encoding: Encoding = None,
) -> None:
    """Find the best weights for averaging models.

    The table has a column for each model: predictions, probabilities or log densities. For three
    classes or more, name the columns MODEL:CLASS. The weights go to standard output as CSV; the
    loss and the gap go to standard error.

    Example: distspace stack out-of-fold.csv --target price
    """
    from distspace.cli.stacking import stack_file

    stack_file(_source(context), target, loss, ignore or (), log)
