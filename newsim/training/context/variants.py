"""Context features of training examples, under each amount of context that scoring may have."""

import random
from collections.abc import Sequence

from newsim.context.features import ContextFeatures
from newsim.context.model import ContextModel
from newsim.training.data.corpus import Corpus
from newsim.training.data.sampler import ExampleGroup

# A comment is scored by the last combiner whose size its thread's opening reaches.
MIN_OPENING_SIZES = (0, 1, 10)
VARIANT_COUNT = 4


def compute_feature_variants(model: ContextModel, corpus: Corpus, groups: Sequence[ExampleGroup]) -> ContextFeatures:
    """Return the rows of all examples with their real context, then with a short opening, a parent alone, and none."""
    rng = random.Random(0)
    variants: list[list[ContextFeatures]] = [[] for _ in range(VARIANT_COUNT)]
    for group in groups:
        article, opening = corpus.articles[group.article_id], corpus.openings.get(group.article_id, [])
        texts = [example.comment.text for example in group.examples]
        parents = [example.comment.parent for example in group.examples]
        short_opening = opening[: rng.randrange(*MIN_OPENING_SIZES[1:])]
        contexts = [(opening, parents), (short_opening, parents), ([], parents), ([], [""] * len(texts))]
        for variant, (variant_opening, variant_parents) in zip(variants, contexts, strict=True):
            variant.append(model.compute_features(article, variant_opening, texts, variant_parents))
    return ContextFeatures.concatenate([features for variant in variants for features in variant])
