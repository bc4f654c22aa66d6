from dataclasses import astuple, replace
from itertools import combinations

import numpy as np
import pytest
import torch

from newsim.model.attention import BlockAttention, MaskedAttention
from newsim.model.flat_threads import PAPER_MAX_TOKENS, concatenate_flat_threads, flatten_threads
from newsim.model.network import Trace
from newsim.model.packing import pack_threads
from newsim.model.pretrained import create_network_from_checkpoint, load_checkpoint
from newsim.model.weights import create_network
from newsim.schema.network_input import NetworkConfig
from newsim.schema.verdicts import KINDS
from tests.random_inputs import generate_random_threads, replace_comment_tokens

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def checkpoint(encoder_directory):
    return load_checkpoint(str(encoder_directory))


def create_test_network(checkpoint, architecture):
    return create_network_from_checkpoint(
        NetworkConfig(architecture, KINDS, 8, True, **checkpoint.shape), checkpoint, True
    ).eval()


def compute_cls_states(network, threads):
    network(pack_threads(threads, network.config, CPU), trace=(trace := Trace()))
    return trace.states[-1]


def list_token_pairs(threads):
    return [(t.tokens.tolist(), t.comments[[i]].tokens.tolist()) for t in threads for i in range(len(t.comments))]


def test_the_cross_encoder_equals_transformers(checkpoint):
    network = create_test_network(checkpoint, "cross_encoder")
    cls, sep = network.config.cls_token, network.config.sep_token
    threads = generate_random_threads(network.config, [3, 2])
    actual = compute_cls_states(network, threads)
    for row, (article, comment) in zip(actual, list_token_pairs(threads), strict=True):
        types = [0] * (len(article) + 2) + [1] * (len(comment) + 1)
        expected = checkpoint.model.bert(
            torch.tensor([[cls, *article, sep, *comment, sep]]), token_type_ids=torch.tensor([types])
        )
        torch.testing.assert_close(row, expected.last_hidden_state[0, 0], atol=1e-4, rtol=0)


def test_article_once_equals_transformers_under_the_same_mask(checkpoint):
    network = create_test_network(checkpoint, "article_once")
    cls, sep = network.config.cls_token, network.config.sep_token
    threads = generate_random_threads(network.config, [3, 2], matches=False)
    actual = compute_cls_states(network, threads)
    for row, (article, comment) in zip(actual, list_token_pairs(threads), strict=True):
        first, total = len(article) + 2, len(article) + len(comment) + 3
        mask = torch.full((total, total), -torch.inf)
        mask[:first, :first] = mask[first:, 1:] = 0
        expected = checkpoint.model.bert(
            torch.tensor([[cls, *article, sep, cls, *comment]]),
            attention_mask=mask[None, None],
            token_type_ids=torch.tensor([[0] * (first + 1) + [1] * len(comment)]),
            position_ids=torch.tensor([[*range(first), 0, *range(first, first + len(comment))]]),
        )
        torch.testing.assert_close(row, expected.last_hidden_state[0, first], atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", ["article_once", "cross_encoder"])
def test_block_attention_equals_the_definition(checkpoint, architecture):
    config = create_test_network(checkpoint, architecture).config
    batch = pack_threads(generate_random_threads(config, [25, 1, 9]), config, CPU)
    projected = torch.randn(len(batch.tokens), 3, 2, 16)
    torch.testing.assert_close(BlockAttention(batch.layout, CPU)(projected), MaskedAttention(batch.layout)(projected))


@pytest.mark.parametrize("architecture", ["article_once", "cross_encoder"])
def test_slices_and_concatenations_equal_flattened_selections(checkpoint, architecture):
    config = create_test_network(checkpoint, architecture).config
    threads = generate_random_threads(config, [3, 0, 1, 4])
    flat = concatenate_flat_threads([flatten_threads([thread], config) for thread in threads])
    for start, end in combinations(range(9), 2):
        selected = [
            replace(thread, comments=thread.comments[max(0, start - offset) : max(0, end - offset)])
            for thread, offset in zip(threads, [0, 3, 3, 4], strict=True)
        ]
        np.testing.assert_equal(astuple(flat.slice_pairs(start, end)), astuple(flatten_threads(selected, config)))


def test_cross_encoder_pairs_are_truncated_to_paper_length(checkpoint):
    config = create_test_network(checkpoint, "cross_encoder").config
    thread = generate_random_threads(config, [1])[0]
    long = replace_comment_tokens(replace(thread, tokens=np.full(196, 7)), [8] * 30)
    tokens = pack_threads([long], config, CPU).tokens
    assert (len(tokens), int((tokens == 8).sum())) == (PAPER_MAX_TOKENS, 30)


@pytest.mark.parametrize("architecture", ["abcnn", "decomposable_attention", "siagru"])
def test_a_baseline_ignores_padding_and_reads_the_article(checkpoint, architecture):
    config = NetworkConfig(architecture, KINDS, 0, False, **checkpoint.shape)
    network, threads = create_network(config).eval(), generate_random_threads(config, [1, 1, 1])
    batched = network(pack_threads(threads, config, CPU))
    torch.testing.assert_close(
        batched, torch.cat([network(pack_threads([thread], config, CPU)) for thread in threads]), atol=1e-4, rtol=0
    )
    assert not torch.allclose(
        network(pack_threads([replace(threads[0], tokens=threads[1].tokens)], config, CPU)), batched[:1]
    )
