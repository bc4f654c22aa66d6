import pytest

from newsim.training.initial_recipe import suggest_retraining


@pytest.mark.parametrize(
    ("trained_count", "label_count", "comment_count", "expected_recipe"),
    [
        (200, 0, 1_500, None),
        (200, 0, 5_000, "quick"),
        (3_000, 0, 5_000, None),
        (3_000, 0, 50_000, "pruned"),
        (3_000, 500, 50_000, None),
        (100_000, 0, 5_000_000, None),
    ],
)
def test_retraining_is_suggested_after_growth(artifact, trained_count, label_count, comment_count, expected_recipe):
    manifest = artifact.manifest.model_copy(update={"training": {"comments": trained_count, "labels": label_count}})
    advice = suggest_retraining(manifest, comment_count)
    assert (advice and advice.split("--recipe ")[1].split()[0]) == expected_recipe
