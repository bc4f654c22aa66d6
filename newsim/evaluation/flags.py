"""The quality of the off-topic flag, measured on labels."""

import numpy as np
import pandas as pd

from newsim.evaluation.metrics import compute_precision_at_prevalence
from newsim.schema.verdicts import EMPTY, OFF_TOPIC


def compute_flag_metrics(rows: pd.DataFrame, off_topic_share: float) -> dict[str, float | None]:
    """Return the flag's false positive rate, recall, and precision if `off_topic_share` of comments are off topic.

    `labelled_precision` is the precision at the class balance of `rows`.
    """
    is_flagged, is_relevant = (rows.verdict == OFF_TOPIC).to_numpy(), rows.label.to_numpy()
    false_positive_rate, recall = (
        float(is_flagged[mask].mean()) if mask.any() else None
        for mask in (is_relevant, ~is_relevant & (rows.kind != EMPTY).to_numpy())
    )
    precision = None
    if false_positive_rate is not None and recall is not None and false_positive_rate + recall:
        precision = float(
            compute_precision_at_prevalence(np.array(recall), np.array(false_positive_rate), off_topic_share)
        )
    return {
        "false_positive_rate": false_positive_rate,
        "recall": recall,
        "precision": precision,
        "labelled_precision": float((~is_relevant[is_flagged]).mean()) if is_flagged.any() else None,
    }
