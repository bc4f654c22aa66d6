"""Write-back: applies the change feed to a table in the site's database."""

import logging
from itertools import islice

from pyspark.sql import functions as F

from newsim.config.paths import redact_credentials
from newsim.schema.change_feed import STATE_COLUMNS, FeedOffset
from newsim.spark.storage.change_feed import select_latest_changes
from newsim.spark.storage.flag_database import FlagDatabase, PublishError, PublishState, open_flag_database
from newsim.spark.storage.journal import RunContext

logger = logging.getLogger(__name__)

_ROWS_PER_STATEMENT = 5_000


def _apply_feed(run: RunContext, database: FlagDatabase, offset: FeedOffset) -> int:
    """Apply the changes after the database's cursor, or all if the feed lacks it. Return the number of comments."""
    state, output_directory = database.read_state(), redact_credentials(str(run.output.location))
    if state and state.output_directory != output_directory:
        raise PublishError(
            f"it holds the flags of the output {state.output_directory}; choose another publish.table, "
            "or drop the table if this output replaces that one"
        )
    if state and state.commit_hash == offset.commit_hash:
        return 0
    changes, cursor = run.output.flag_changes.read(), F.col("cursor")
    applied_cursor = state.last_cursor if state and state.last_cursor else ""
    first_cursor, last_cursor = changes.where(cursor >= applied_cursor).agg(F.min(cursor), F.max(cursor)).collect()[0]
    if first_cursor != applied_cursor:
        database.delete_all_flags()
        applied_cursor, last_cursor = "", last_cursor or changes.agg(F.max(cursor)).collect()[0][0]
    row_count = 0
    if last_cursor != applied_cursor:
        latest = select_latest_changes(changes.where(cursor > applied_cursor))
        rows = latest.select("comment_id_hash", *STATE_COLUMNS).toLocalIterator()
        while batch := [row.asDict() for row in islice(rows, _ROWS_PER_STATEMENT)]:
            database.apply_changes(batch)
            row_count += len(batch)
    database.write_state(PublishState(output_directory, last_cursor, offset.commit_hash))
    run.output.before_commit()
    return row_count


def publish_flags(run: RunContext, offset: FeedOffset) -> None:
    """Bring the database to the feed's `offset` in one transaction. A failure of the database is an alarm."""
    settings = run.settings.publish
    target = f"{settings.table} in {redact_credentials(str(settings.url)).partition('?')[0]}"
    try:
        with open_flag_database(settings) as database:
            row_count = _apply_feed(run, database, offset)
    except PublishError as error:
        run.summary.alarms.append(f"publish_failed: {target} is unchanged until a later run succeeds: {error}")
    else:
        logger.info(f"published the changes of {row_count:,} comments to {target}")
