"""The random sample of the review page, and the estimates that its labels give.

Flags are rare, so the sample is stratified: half of it is flagged by the model, and half is not.
"""

from functools import cached_property

import numpy as np

from newsim.analysis.overrides import COMMENT_COLUMNS, DecisionStore, Record
from newsim.evaluation.metrics import estimate_proportion
from newsim.schema.verdicts import EMPTY
from newsim.scoring.site_calibration import WeightedLabel
from newsim.scoring.thresholds import Thresholds
from newsim.scoring.verdicts import decide_verdict

_LABELS_QUERY = "FROM latest_decisions WHERE sampling_weight IS NOT NULL AND override IS NOT NULL"


def build_stratum_filter(thresholds: Thresholds, is_flagged: bool) -> str:
    """Return SQL for the comments that the model flags, or that it calls relevant, whatever their override."""
    return (
        f"score {'<' if is_flagged else '>='} '{thresholds.relevant_from!r}'::DOUBLE "
        f"AND NOT (looks_empty AND score < '{thresholds.empty_below!r}'::DOUBLE)"
    )


class RandomSample:
    """Call `store.refresh` before using it."""

    def __init__(self, store: DecisionStore, thresholds: Thresholds) -> None:
        self._store, self._warehouse, self._thresholds = store, store.warehouse, thresholds

    @cached_property
    def _stratum_sizes(self) -> dict[bool, int]:
        counts = (f"count(*) FILTER ({build_stratum_filter(self._thresholds, flag)})" for flag in (False, True))
        (sizes,) = self._warehouse.execute_query(f"SELECT {', '.join(counts)} FROM comment_relevance").rows
        return dict(zip((False, True), sizes, strict=True))

    def draw_comments(self, count: int) -> list[Record]:
        """Return the next `count` unlabelled comments, in an order that does not reveal their strata.

        Comments that were decided in the queue stay eligible, or the sample would lack the worst flags.
        """
        strata = (
            f"""(SELECT {COMMENT_COLUMNS} FROM comment_relevance ANTI JOIN ({_LABELS_QUERY}) USING (comment_id)
                 WHERE {build_stratum_filter(self._thresholds, is_flagged)}
                 ORDER BY hash(comment_id) LIMIT {count // 2})"""
            for is_flagged in (False, True)
        )
        sql = f"FROM ({' UNION ALL '.join(strata)}) ORDER BY md5(comment_id)"
        comments = self._warehouse.execute_query(sql).to_records()
        self._store.cache_comments(comments)
        return comments

    def compute_weight(self, comment: Record) -> float:
        is_flagged = (comment["score"] or 0) < self._thresholds.relevant_from
        return 2 * max(1, self._stratum_sizes[is_flagged]) / max(1, sum(self._stratum_sizes.values()))

    def read_labels(self) -> list[WeightedLabel]:
        """Return the labels, with weights that sum to the present size of each stratum.

        Labels from before the live model's first run are left out, because it may have been trained on them.
        """
        decisions = self._warehouse.execute_query(
            f"""{_LABELS_QUERY} AND decided_at >=
                (SELECT coalesce(min(started_at), '-infinity') FROM scoring_runs WHERE model_id = ?)""",
            [self._warehouse.state.live_model_id],
        ).to_records()
        strata: dict[bool, list[WeightedLabel]] = {False: [], True: []}
        for decision, comment in self._store.select_current(decisions):
            score = comment["score"]
            if score is not None and decide_verdict(score, comment["looks_empty"], self._thresholds) != EMPTY:
                label = (score, decision["override"], decision["sampling_weight"])
                strata[score < self._thresholds.relevant_from].append(label)
        totals = {is_flagged: sum(label[2] for label in labels) for is_flagged, labels in strata.items()}
        return [
            (score, is_relevant, weight * self._stratum_sizes[is_flagged] / totals[is_flagged])
            for is_flagged, labels in strata.items()
            for score, is_relevant, weight in labels
        ]

    def has_labels_in_each_stratum(self) -> bool:
        labelled_strata = {score < self._thresholds.relevant_from for score, _, _ in self.read_labels()}
        return labelled_strata == {is_flagged for is_flagged, size in self._stratum_sizes.items() if size}

    def estimate_off_topic_rates(self) -> dict[str, tuple[int, tuple[float, float, float] | None]]:
        """Return, for three groups of comments, the label count and the off-topic fraction with its interval."""
        scores, is_relevant, weights = np.array(self.read_labels(), dtype=float).reshape(-1, 3).T
        is_flagged = scores < self._thresholds.relevant_from
        groups = {"flagged": is_flagged, "safe_to_hide": scores < self._thresholds.hide_below, "unflagged": ~is_flagged}
        return {
            name: (int(mask.sum()), estimate_proportion(is_relevant[mask] == 0, weights[mask]) if mask.any() else None)
            for name, mask in groups.items()
        }
