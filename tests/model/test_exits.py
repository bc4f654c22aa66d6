import numpy as np
import pytest
import torch

from newsim.model.packing import pack_threads
from tests.random_inputs import compute_logits_at_each_exit, create_random_student, generate_random_threads

CPU = torch.device("cpu")


@pytest.mark.parametrize("exit_fraction", [0.0, 0.3, 1.0])
def test_comment_gets_logits_of_first_confident_exit(exit_fraction):
    network = create_random_student(exit_fraction)
    batch = pack_threads(generate_random_threads(network.config, [30, 1, 1, 1, 12]), network.config, CPU)
    *early_logits, expected = compute_logits_at_each_exit(network, batch)
    has_exited = torch.zeros(len(expected), dtype=torch.bool)
    for exit_logits in reversed(early_logits):
        exits_here = exit_logits.softmax(dim=1)[:, :2].sum(dim=1) >= network.config.exit_confidence
        expected, has_exited = torch.where(exits_here[:, None], exit_logits, expected), has_exited | exits_here
    assert has_exited.any() == (exit_fraction > 0)
    assert has_exited.all() == (exit_fraction == 1)
    torch.testing.assert_close(network(batch), expected, atol=1e-4, rtol=0)


def test_article_is_dropped_when_all_its_comments_exit():
    config = create_random_student(0).config
    first, second = generate_random_threads(config, [2, 3])
    actual, _ = pack_threads([first, second], config, CPU).select_pairs(np.array([2, 3, 4]))
    expected = pack_threads([second], config, CPU)
    assert actual.tokens.tolist() == expected.tokens.tolist()
    assert actual.cls_indices.tolist() == expected.cls_indices.tolist()
    assert actual.layout.contexts.tolist() == expected.layout.contexts.tolist()
