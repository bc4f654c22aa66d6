"""The commands that read the tables without a JVM."""

import logging
import sys
from argparse import Namespace

from newsim.analysis.formats import FORMATS, format_table
from newsim.analysis.warehouse import Warehouse
from newsim.config.settings import Settings
from newsim.errors import InputError

logger = logging.getLogger(__name__)


def open_warehouse(settings: Settings) -> Warehouse:
    return Warehouse(settings.apply_sample_defaults().output, settings.input.timezone)


def run_query(settings: Settings, options: Namespace) -> None:
    if not options.query.strip(" \n;"):
        raise InputError('the query is empty; try "SHOW TABLES"')
    result = open_warehouse(settings).execute_query(options.query)
    sys.stdout.flush()
    sys.stdout.buffer.write(FORMATS[options.format](result.columns, result.rows).encode())
    sys.stdout.flush()


def compare_models(settings: Settings, _: Namespace) -> None:
    warehouse = open_warehouse(settings)
    agreement = warehouse.execute_query("SELECT * FROM model_agreement ORDER BY other_model_id")
    if not agreement.rows:
        raise InputError("no other model has scored these comments; run `newsim candidate --model M` first")
    disagreements = warehouse.execute_query(
        "SELECT other_model_id, comment_id, verdict, other_verdict, score, other_score, "
        "left(text, 40) AS text FROM model_disagreements LIMIT 20"
    )
    print(
        format_table(agreement.columns, agreement.rows),
        format_table(disagreements.columns, disagreements.rows),
        sep="\n",
        end="",
    )


def write_report(settings: Settings, options: Namespace) -> None:
    from newsim.analysis.report import render_report

    warehouse, curve = open_warehouse(settings), None
    warehouse.restrict_time_range(settings.since, settings.until)
    if settings.labels:
        from newsim.cli.evaluation import compute_predictions
        from newsim.evaluation.summary import compute_threshold_curve

        curve = compute_threshold_curve(
            compute_predictions(settings.model_copy(update={"model": warehouse.get_model_directory()}))[0]
        )
    options.to.parent.mkdir(parents=True, exist_ok=True)
    options.to.write_text(render_report(warehouse, curve, options.language), "utf-8")
    logger.info(f"the report is in {options.to}")


def export_labels(settings: Settings, options: Namespace) -> None:
    from newsim.analysis.labelling import export_pairs, select_pairs

    pairs = select_pairs(open_warehouse(settings), options.count, options.seed)
    export_pairs(pairs, options.to)
    logger.info(f"{len(pairs):,} pairs to label are in {options.to}")
