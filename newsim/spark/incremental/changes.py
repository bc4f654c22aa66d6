"""What one input changes in its table."""

from collections import Counter
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from newsim.config.inputs import InputSettings
from newsim.errors import InputError
from newsim.schema.columns import COMMENTS, RecordType
from newsim.spark.incremental.channels import select_own_channel
from newsim.spark.incremental.classification import (
    CHANGED,
    HAS_ID_COLLISION,
    HAS_TOMBSTONE,
    IS_NEWLY_ERASED,
    IS_STORED,
    OUTCOME,
    STORED_ARTICLE_ID,
    classify_rows,
)
from newsim.spark.incremental.versions import IS_AUTHORITATIVE, IS_REPLAY, SEQUENCE
from newsim.spark.sources.frames import ABSENT, ORDER
from newsim.spark.sources.ingestion import ValidatedInput
from newsim.spark.storage.deletion_log import DeletionLog, build_id_columns
from newsim.spark.storage.ingestion_log import IngestionLog, hash_source_name
from newsim.spark.storage.journal import RunContext
from newsim.spark.storage.table import Table

_MAX_BROADCAST_ROWS = 300_000
_SOURCE_ID = "delta_source_id"


def broadcast_if_small(rows: DataFrame, row_count: int) -> DataFrame:
    """Hint a broadcast, so that a join with a few `rows` does not shuffle the archive. Spark's estimate is too high."""
    return F.broadcast(rows) if row_count <= _MAX_BROADCAST_ROWS else rows


@dataclass(frozen=True)
class Changes:
    key: str
    changed_rows: DataFrame
    removed_ids: DataFrame  # the stored rows to delete: `key` and STORED_ARTICLE_ID
    deletion_entries: DataFrame | None = None  # the rows to append to `deletions`
    outcomes: Counter[str] = field(default_factory=Counter)
    edited_count: int = 0  # the `changed_rows` whose id is stored
    removed_count: int = 0
    # Ids that a snapshot lacks, and that stay because some of its rows could not be read.
    withheld_count: int = 0
    # Whether a comment that the tables hold, or once held, has arrived with an erased author or article.
    requires_purge: bool = False

    @property
    def affected_count(self) -> int:
        return self.outcomes[CHANGED] + self.removed_count

    def select_affected_ids(self) -> DataFrame:
        return self.changed_rows.select(self.key, STORED_ARTICLE_ID).unionByName(self.removed_ids)

    def select_unaffected_rows(self, stored: DataFrame) -> DataFrame:
        ids = broadcast_if_small(self.select_affected_ids().select(self.key), self.affected_count)
        return stored.join(ids, self.key, "left_anti") if self.affected_count else stored


def build_empty_changes(table: Table, record: RecordType) -> Changes:
    no_rows = (
        table.build_rows([]).limit(0).withColumns({STORED_ARTICLE_ID: F.col("article_id"), IS_STORED: F.lit(True)})
    )
    return Changes(record.key, no_rows, no_rows.select(record.key, STORED_ARTICLE_ID))


def _attach_provenance(validated_input: ValidatedInput, log: IngestionLog, is_snapshot: bool) -> DataFrame:
    """Add to each valid row what `apply_versions` needs to know about its file or table."""
    file_names, delta_reads = validated_input.file_names, validated_input.source.delta_reads
    file_index = F.col(ORDER)["file_index"]

    def look_up(sql_literals: list[str], data_type: str) -> Column:
        # One SQL expression, because a call to the JVM for each of a thousand files takes seconds.
        return F.get(F.expr(f"CAST(array({', '.join(sql_literals)}) AS array<{data_type}>)"), file_index)

    source_ids = [
        f"'{hash_source_name(name)}'" if name in delta_reads and delta_reads[name].offset.has_change_feed else "NULL"
        for name in file_names
    ]
    source_id = look_up(source_ids, "string")
    overrules_stored = [str(is_snapshot or log.has_corrected_times(name)) for name in file_names]
    return validated_input.versioned_rows.withColumns(
        {
            SEQUENCE: look_up(list(map(str, log.assign_sequences(file_names))), "bigint"),
            IS_REPLAY: look_up([str(log.is_replayed(name)) for name in file_names], "boolean"),
            IS_AUTHORITATIVE: source_id.isNotNull() | look_up(overrules_stored, "boolean"),
            _SOURCE_ID: source_id,
            ABSENT: F.when(source_id.isNull(), F.array_append(ABSENT, _SOURCE_ID)).otherwise(F.col(ABSENT)),
        }
    )


def _align_kept_columns(rows: DataFrame, stored: DataFrame, table: Table) -> tuple[DataFrame, DataFrame]:
    """Give `rows` the kept columns that only `stored` has, as absent, and give `stored` those that are new."""
    row_types, stored_types = dict(rows.dtypes), dict(stored.dtypes)
    omitted = {n: t for n, t in stored_types.items() if n not in table.column_types and n not in row_types}
    added = {n: t for n, t in row_types.items() if n not in stored_types and n not in (ORDER, ABSENT, "deleted")}
    if omitted:
        rows = rows.withColumns({name: F.lit(None).cast(data_type) for name, data_type in omitted.items()})
        rows = rows.withColumn(ABSENT, F.concat(ABSENT, F.array(*map(F.lit, omitted))))
    return rows, stored.withColumns({name: F.lit(None).cast(data_type) for name, data_type in added.items()})


def _select_missing_rows(
    validated_input: ValidatedInput, stored: DataFrame, log: IngestionLog, is_snapshot: bool
) -> DataFrame | None:
    """Return the stored rows that a snapshot or a Delta source with a change feed no longer has."""
    source, key = validated_input.source, validated_input.source.spec.record.key
    # A source that was read whole is reconciled with the rows that came from it, under this name or an earlier one.
    whole_reads = {
        n: read for n, read in source.delta_reads.items() if read.offset.has_change_feed and not read.is_partial
    }
    table_ids = {read.offset.table_id for read in whole_reads.values()}
    source_ids = [*map(hash_source_name, whole_reads)]
    source_ids += [source_id for source_id, offset in log.offsets.items() if offset.table_id in table_ids]
    ids = stored.select(key, F.col("article_id").alias(STORED_ARTICLE_ID), _SOURCE_ID)
    candidates = [ids] if is_snapshot else [ids.where(F.col(_SOURCE_ID).isin(source_ids))] if source_ids else []
    if source.removed_ids is not None and not is_snapshot:
        candidates.append(ids.join(source.removed_ids, key, "left_semi"))
    if not candidates:
        return None
    # `rows` includes the rejected ones, whose ids are still in the source.
    missing = [candidate.drop(_SOURCE_ID).join(validated_input.rows, key, "left_anti") for candidate in candidates]
    return missing[0].union(missing[1]).distinct() if len(missing) > 1 else missing[0]


def _check_deleted_count(
    validated_input: ValidatedInput, deleted_count: int, stored: DataFrame, settings: InputSettings
) -> None:
    stored_count = stored.count() if deleted_count else 0
    limit = max(settings.max_delete_share * stored_count, min(settings.tolerated_deletions, stored_count / 2))
    if deleted_count > limit:
        source = validated_input.source
        raise InputError(
            f"{source.source_name} would delete {deleted_count:,} of the {stored_count:,} stored "
            f"{source.spec.record.input_name}; check that it is complete, and if it is, raise input.max_delete_share"
        )


def find_changes(
    run: RunContext,
    validated_input: ValidatedInput,
    log: IngestionLog,
    table: Table,
    deletion_log: DeletionLog,
    in_range: Column,
) -> Changes:
    """Compare `validated_input` with `table`. Raise InputError if ids collide or too many rows would be deleted."""
    spec, settings, stored = validated_input.source.spec, run.settings.input, table.read()
    record, key = spec.record, spec.record.key
    if not validated_input.row_count and _select_missing_rows(validated_input, stored, log, settings.snapshot) is None:
        return build_empty_changes(table, record)
    rows, aligned = _align_kept_columns(_attach_provenance(validated_input, log, settings.snapshot), stored, table)
    aligned = aligned.drop(IS_REPLAY, IS_AUTHORITATIVE)
    if record is COMMENTS:
        aligned = aligned.withColumn("channel", select_own_channel())
    matching = aligned.join(broadcast_if_small(rows.select(key), validated_input.row_count), key, "left_semi")
    detects_collisions = record is COMMENTS and spec.settings.id_scope is None
    classified = run.staging.materialize_dataframe(
        classify_rows(rows, matching, deletion_log, record, in_range, detects_collisions),
        f"classified_{record.input_name}",
    )
    groups = classified.groupBy(OUTCOME, IS_STORED, IS_NEWLY_ERASED, HAS_TOMBSTONE, HAS_ID_COLLISION).count().collect()
    if collision_count := sum(group["count"] for group in groups if group[HAS_ID_COLLISION]):
        raise InputError(
            f"{collision_count:,} comments in {validated_input.source.source_name} have the comment_id of another "
            "comment under another article; if ids restart in each article, set input.comments.id_scope=article, "
            "and if these comments moved, set input.comments.id_scope=global"
        )
    outcomes: Counter[str] = Counter()
    for group in groups:
        outcomes[group[OUTCOME]] += group["count"]
    erased_groups = [group for group in groups if group[IS_NEWLY_ERASED]]
    erased_count = sum(group["count"] for group in erased_groups if group[IS_STORED])

    def count_stored(outcome: str) -> int:
        return sum(group["count"] for group in groups if group[OUTCOME] == outcome and group[IS_STORED])

    def select_rows(condition: Column, row_count: int) -> DataFrame:
        # An empty limit lets Spark drop every join that would use the result.
        return classified.where(condition) if row_count else classified.limit(0)

    deleted = select_rows(
        (F.col(OUTCOME) == "deleted") | F.col(IS_NEWLY_ERASED), outcomes["deleted"] + len(erased_groups)
    )
    deleted = deleted.select(
        *dict.fromkeys([key, "article_id"]), STORED_ARTICLE_ID, "updated_at", SEQUENCE, IS_NEWLY_ERASED
    )
    missing_count = withheld_count = 0
    if table.exists() and (missing := _select_missing_rows(validated_input, stored, log, settings.snapshot)):
        missing = run.staging.materialize_dataframe(missing, f"missing_{record.input_name}")
        if settings.snapshot and not validated_input.is_complete:
            withheld_count = missing.count()
        elif missing_count := missing.count():
            last_sequence = max(log.assign_sequences(validated_input.file_names), default=log.next_sequence)
            missing = missing.withColumns({SEQUENCE: F.lit(last_sequence), IS_NEWLY_ERASED: F.lit(False)})
            deleted = deleted.unionByName(missing, allowMissingColumns=True)
    _check_deleted_count(validated_input, count_stored("deleted") + missing_count, stored, settings)

    with_article = deleted.withColumn("article_id", F.coalesce(STORED_ARTICLE_ID, "article_id"))
    entries = with_article.select(
        *build_id_columns(key), "updated_at", SEQUENCE, F.col(IS_NEWLY_ERASED).alias("erased")
    )
    return Changes(
        key,
        changed_rows=select_rows(F.col(OUTCOME) == CHANGED, outcomes[CHANGED]).drop(
            OUTCOME, IS_NEWLY_ERASED, HAS_TOMBSTONE, HAS_ID_COLLISION
        ),
        removed_ids=deleted.where(F.col(STORED_ARTICLE_ID).isNotNull()).select(key, STORED_ARTICLE_ID),
        deletion_entries=entries if outcomes["deleted"] or erased_groups or missing_count else None,
        outcomes=outcomes,
        edited_count=count_stored(CHANGED),
        removed_count=count_stored("deleted") + erased_count + missing_count,
        withheld_count=withheld_count,
        requires_purge=any(group[IS_STORED] or group[HAS_TOMBSTONE] for group in erased_groups),
    )
