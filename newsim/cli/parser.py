"""Every command's arguments and help."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from newsim import __version__
from newsim.errors import InputError

# An option whose destination starts with this is a setting, and overrides the file and --set.
SETTING_PREFIX = "setting:"

_LOCATION_HELP = "a file, directory, pattern, Delta path, table:NAME or JDBC address; repeat the flag for several"
_LANGUAGES = ("en", "zh")
_REPEATABLE_FLAGS = ("articles", "comments", "labels")
_SETTING_FLAGS: dict[str, tuple[str, str | None, str]] = {
    "articles": ("articles", "A", f"articles: {_LOCATION_HELP}"),
    "comments": ("comments", "C", "comments, likewise"),
    "labels": ("labels", "L", "labelled pairs: article_id, text, label"),
    "output": ("output", "DIR", "the directory of the Delta tables"),
    "model": ("model", "M", "a model directory (default: the one that the output was last scored with)"),
    "since": ("since", "TIME", "only comments made or edited from this time"),
    "until": ("until", "TIME", "only comments made or edited before this time"),
    "threshold": ("scoring.threshold", "P", "relevant from this score; overrides --false-positive-rate"),
    "false-positive-rate": (
        "scoring.false_positive_rate",
        "RATE",
        "the fraction of on-topic comments that may be flagged",
    ),
    "reread": ("reread", None, "read the files and Delta versions that earlier runs have read, too"),
    "summary": ("summary", "FILE", "write the run's JSON summary here too"),
    "snapshot": ("input.snapshot", None, "the input is the whole archive: delete what it lacks"),
    "rescore": ("scoring.rescore", None, "allow another model to rescore a large archive"),
    "recipe": (
        "recipe",
        "NAME",
        "default, accurate, quick, pruned, paper, or one of the paper's ablations and baselines",
    ),
    "dictionary": ("dictionary", "FILE", "your own words for jieba, one a line"),
    "stop-words": ("stop_words", "FILE", "more stop words, one a line"),
    "from-model": ("from_model", "M", "continue training from this model"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _parse_count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of 0 or more")
    return int(text)


def _add_command(commands: Any, name: str, handler: str, description: str, flags: str = "") -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=description, description=f"{description[0].upper()}{description[1:]}.", allow_abbrev=False
    )
    parser.set_defaults(handler=handler)
    for flag in flags.split():
        key, metavar, help_text = _SETTING_FLAGS[flag]
        options: dict[str, Any] = {"action": "store_const", "const": True}
        if metavar:
            options = {"metavar": metavar, "action": "append" if flag in _REPEATABLE_FLAGS else "store"}
        parser.add_argument(f"--{flag}", dest=SETTING_PREFIX + key, help=help_text, **options)
    settings = parser.add_argument_group("settings")
    settings.add_argument(
        "--config", type=Path, metavar="FILE", help="a TOML file (default: conf/newsim.toml, if there is one)"
    )
    settings.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="one setting, such as input.encoding=gb18030"
    )
    return parser


def _add_jobs(commands: Any) -> None:
    flags = "articles comments output model since until threshold false-positive-rate snapshot reread rescore summary"
    score = _add_command(commands, "score", "jobs:score", "score new and changed comments into Delta tables", flags)
    score.add_argument("--dry-run", action="store_true", help="count the pending work, and change nothing")
    flags = "articles comments labels recipe dictionary stop-words from-model"
    train = _add_command(commands, "train", "jobs:train", "train a model, with labels or without", flags)
    train.add_argument(
        "--decisions",
        dest=f"{SETTING_PREFIX}output",
        metavar="DIR",
        help="also train on the moderators' decisions in this output directory (default: the setting output)",
    )
    train.add_argument("--output", dest="directory", required=True, metavar="M", help="the model directory to write")
    _add_command(
        commands,
        "inspect",
        "inspection:inspect_inputs",
        "show how the inputs will be read, without writing anything",
        "articles comments labels",
    )
    evaluate = _add_command(
        commands,
        "evaluate",
        "evaluation:evaluate",
        "measure a model on labelled pairs",
        "model articles comments labels output threshold false-positive-rate",
    )
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    evaluate.add_argument("--predictions", type=Path, metavar="FILE", help="write each label's score as JSON Lines")


def _add_analysis(commands: Any) -> None:
    sql = _add_command(commands, "sql", "analysis:run_query", "query the tables and views, without Spark", "output")
    sql.add_argument("query", help='such as "SELECT * FROM derailed_articles" or "SHOW TABLES"')
    sql.add_argument(
        "--format", choices=["table", "csv", "json"], default="table", help="csv is for Excel, json for programs"
    )
    explain = _add_command(
        commands, "explain", "explanation:explain", "show why a stored comment has its verdict", "output"
    )
    explain.add_argument("comment_id")
    check = _add_command(
        commands,
        "check",
        "explanation:check",
        "try one article and comment, without Spark",
        "model output threshold false-positive-rate",
    )
    check.add_argument("--title", help="the article's title")
    check.add_argument("--body", help="the article's body")
    check.add_argument("--parent", metavar="TEXT", help="the comment that it answers")
    check.add_argument(
        "--opening", metavar="TEXT", action="append", default=[], help="one of the thread's first comments; repeatable"
    )
    check.add_argument("--comment", required=True, help="the comment")
    report = _add_command(
        commands,
        "report",
        "analysis:write_report",
        "write a self-contained HTML report",
        "output labels articles since until",
    )
    report.add_argument("--to", type=Path, default=Path("report.html"), metavar="FILE", help="default: %(default)s")
    report.add_argument("--language", choices=_LANGUAGES, default="en", help="default: %(default)s")
    label = commands.add_parser("label", help="choose pairs for labelling").add_subparsers(
        required=True, metavar="ACTION"
    )
    export = _add_command(
        label,
        "export",
        "analysis:export_labels",
        "write the pairs most worth labelling, for Excel and Label Studio",
        "output",
    )
    export.add_argument("--to", type=Path, default=Path("to_label"), metavar="DIRECTORY", help="default: %(default)s")
    export.add_argument("--count", type=_parse_count, default=500, help="default: %(default)s")
    export.add_argument("--seed", type=_parse_count, default=0, help="another number gives other random pairs")
    register = _add_command(
        commands, "register", "jobs:register", "register the tables and views in a Spark catalog", "output"
    )
    register.add_argument("--database", default="newsim", help="default: %(default)s")


def _add_moderation(commands: Any) -> None:
    review = _add_command(
        commands, "review", "review:serve_review_page", "serve a page for reviewing the flags, without Spark", "output"
    )
    review.add_argument("--port", type=_parse_count, default=8642, help="0 picks a free one (default: %(default)s)")
    review.add_argument("--language", choices=_LANGUAGES, help="default: the browser's")
    override = _add_command(
        commands, "override", "override:override", "record moderators' verdicts, which outlive rescoring", "output"
    )
    override.add_argument("comment_ids", nargs="*", metavar="COMMENT_ID")
    override.add_argument(
        "--verdict", choices=["relevant", "off_topic", "model"], help="for every id; model removes an override"
    )
    override.add_argument("--file", type=Path, help="CSV, JSON or .xlsx with comment_id, verdict and optionally note")
    override.add_argument("--note", metavar="TEXT", help="stored with each decision")
    calibrate = _add_command(
        commands,
        "calibrate",
        "calibration:calibrate",
        "reset the thresholds from labels, without training or rescoring",
        "output summary",
    )
    source = calibrate.add_mutually_exclusive_group()
    # Not the setting `labels`, which names training labels that need not be a random sample.
    source.add_argument(
        "--labels",
        dest="label_files",
        action="append",
        metavar="L",
        help="a labelled random sample (default: the one labelled in `newsim review`)",
    )
    source.add_argument("--reset", action="store_true", help="return to the model's own thresholds")


def _add_operations(commands: Any) -> None:
    candidate = _add_command(
        commands,
        "candidate",
        "jobs:score_candidate",
        "score the stored comments with another model, beside the live one",
        "output since until summary",
    )
    _add_command(
        commands, "compare", "analysis:compare_models", "show where other models disagree with the live one", "output"
    )
    promote = _add_command(commands, "promote", "jobs:promote", "make another model the live one", "output summary")
    for parser in (candidate, promote):
        parser.add_argument(
            "--model",
            dest="model_name",
            required=True,
            metavar="M",
            help="a model directory, or the id of one that the output keeps",
        )
    _add_command(commands, "rollback", "jobs:roll_back", "go back to the model that was live before", "output summary")
    erase = _add_command(
        commands, "erase", "jobs:erase", "remove text from every table and version, permanently", "output summary"
    )
    for kind in ("comment", "author", "article"):
        erase.add_argument(f"--{kind}", nargs="+", action="extend", default=[], metavar="ID", help=f"by {kind}_id")
    compact = _add_command(
        commands, "compact", "jobs:compact", "merge small files and vacuum old versions", "output summary"
    )
    compact.add_argument(
        "--retain-hours",
        type=_parse_count,
        help="how long old versions stay readable (default: as last given, at first 168)",
    )
    changes = _add_command(
        commands, "changes", "changes:print_changes", "print the flags that changed or were removed", "output"
    )
    changes.add_argument("--after", metavar="CURSOR", help="the cursor of the last change that was applied")
    changes.add_argument("--format", choices=["table", "csv", "json"], default="table", help="default: %(default)s")
    status = _add_command(commands, "status", "status:print_status", "show the models and the last runs", "output")
    status.add_argument(
        "--max-age", metavar="DURATION", help="exit 3 if the last successful scoring run is older, such as 26h"
    )
    status.add_argument("--format", choices=["text", "prometheus"], default="text", help="default: %(default)s")
    _add_command(
        commands,
        "doctor",
        "jobs:check_deployment",
        "check a deployment before its first run",
        "articles comments output model",
    )
    init = _add_command(commands, "init", "project:init", "write a commented settings file and the job scripts")
    init.add_argument("directory", type=Path, nargs="?", default=Path(), help="default: the current one")
    setup = _add_command(commands, "setup", "project:setup", "put the Delta jars into Spark, for plain spark-submit")
    setup.add_argument(
        "--jar", action="append", default=[], metavar="G:A:V", help="another jar from Maven, such as a JDBC driver"
    )


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="newsim",
        description="Tells which Chinese news comments are about their article.",
        epilog=(
            "Exit status: 0 done, 2 wrong input or settings, 3 done with an alarm, 4 "
            "output held by another run, 1 anything else."
        ),
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_jobs(commands)
    _add_analysis(commands)
    _add_moderation(commands)
    _add_operations(commands)
    return parser
