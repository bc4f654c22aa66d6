"""Random network input. It needs no jieba, so the engines' tests run wherever torch does."""

import copy
from dataclasses import replace

import numpy as np
import torch

from newsim.model.network import PairNetwork
from newsim.model.packing import pack_threads
from newsim.model.word_table import pad_words
from newsim.schema.network_input import MATCH_LEVELS, OVERLAP_FEATURES, EncodedComments, EncodedThread, NetworkConfig
from newsim.schema.verdicts import KINDS


def generate_random_threads(config, sizes, seed=0, matches=True, topics=8):
    rng = np.random.default_rng(seed)

    def generate_tokens(max_length):
        return rng.integers(5, config.vocabulary_size, rng.integers(1, max_length), dtype=np.int32)

    def generate_topics(count=None):
        return rng.dirichlet(np.ones(topics), count).astype(np.float32)

    def generate_comments(count):
        lengths = rng.integers(1, 30, count)
        return EncodedComments(
            lengths,
            rng.integers(5, config.vocabulary_size, lengths.sum(), dtype=np.int32),
            rng.integers(MATCH_LEVELS if matches else 1, size=lengths.sum()),
            generate_topics(count),
            rng.random((count, OVERLAP_FEATURES), np.float32),
        )

    return [EncodedThread(generate_tokens(60), generate_topics(), generate_comments(size)) for size in sizes]


def replace_comment_tokens(thread, *token_lists, matches=None):
    tokens = np.concatenate(token_lists)
    lengths, matches = np.array(list(map(len, token_lists))), np.array(matches or [0] * len(tokens))
    return replace(thread, comments=replace(thread.comments, lengths=lengths, tokens=tokens, matches=matches))


def compute_logits_at_each_exit(network, batch):
    """Return the logits of every exit and then of the head, from a pass in which no comment exits."""
    network, logits = copy.deepcopy(network), []
    network.config = replace(network.config, exit_confidence=2.0)
    for exit_head in network.exits.values():
        exit_head.register_forward_hook(lambda _module, _inputs, output: logits.append(output))
    head_logits = network(batch)
    return [*logits, head_logits]


def create_random_student(exit_fraction):
    """Create a pruned network with words, whose exits each stop about `exit_fraction` of random comments."""
    torch.manual_seed(0)
    config = NetworkConfig("article_once", KINDS, 8, True, 100, 128, 3, 4, 256, 256, 1e-12, 2, 3, reads_wording=True)
    config = replace(config, pruned_widths=((3, 64), (1, 128), (2, 64)), exits=(1, 2), exit_confidence=0.5)
    words = [(first, second) for first in range(5, 50) for second in range(5, 50)]
    network = PairNetwork(replace(config, words=len(words))).eval()
    with torch.no_grad():
        network.words.spellings.copy_(torch.from_numpy(pad_words(words)))
        network.wording.normal_(std=0.05)
        batch = pack_threads(generate_random_threads(config, [5] * 20, seed=2), config, torch.device("cpu"))
        for exit_head, logits in zip(
            network.exits.values(), compute_logits_at_each_exit(network, batch)[:-1], strict=True
        ):
            log_odds = logits[:, :2].logsumexp(dim=1) - logits[:, 2:].logsumexp(dim=1)
            exit_head.head.bias[:2] -= {0: 10, 1: -10}.get(exit_fraction, log_odds.quantile(1 - exit_fraction))
    return network
