"""The supervised loss on partial labels, and the distillation loss."""

from collections.abc import Sequence

import torch

from newsim.engines.reference import ReferenceEngine
from newsim.model.network import Network, PairNetwork, Trace, compute_relevance_log_odds
from newsim.model.packing import Batch, compute_span_means
from newsim.schema.verdicts import ADVERT, EMPTY, GENERAL, OFF_TOPIC, RELEVANT_KINDS, SPECIFIC
from newsim.training.data.collator import BatchCollator
from newsim.training.data.corpus import Example
from newsim.training.data.sampler import ExampleBatch

# P(posted under this article | kind), when posted comments and sampled negatives are equally frequent.
_POSTED_PROBABILITY_BY_KIND = {SPECIFIC: 0.97, GENERAL: 0.65, EMPTY: 0.5, OFF_TOPIC: 0.06, ADVERT: 0.06}
# A temperature above 1 exposes how the teacher ranks the comments on which it is confident.
_TEMPERATURE = 2.0
_HIDDEN_STATE_LOSS_WEIGHT = 0.4
_AUXILIARY_TEACHER_WEIGHT = 0.4


def _compute_label_likelihoods(example: Example, kinds: Sequence[str], is_weak_label: bool) -> list[float]:
    """Return the likelihood of the example's label under each of `kinds`. A label without a kind allows several."""
    if is_weak_label and example.kind != ADVERT:
        return [
            _POSTED_PROBABILITY_BY_KIND[kind] if example.relevant else 1 - _POSTED_PROBABILITY_BY_KIND[kind]
            for kind in kinds
        ]
    if example.kind in kinds and (example.kind in RELEVANT_KINDS) == example.relevant:
        return [float(kind == example.kind) for kind in kinds]
    return [float(kind in (RELEVANT_KINDS if example.relevant else [OFF_TOPIC])) for kind in kinds]


def _compute_negative_log_likelihood(
    logits: torch.Tensor, groups: ExampleBatch, kinds: Sequence[str], use_weak_labels: bool
) -> torch.Tensor:
    """Return the mean negative log marginal likelihood of the labels, from `logits` [pairs, kinds].

    With `use_weak_labels`, an unlabelled group's `relevant` values are noisy evidence of the kind, not hard labels.
    """
    likelihoods = [
        _compute_label_likelihoods(example, kinds, use_weak_labels and not group.is_labelled)
        for group in groups
        for example in group.examples
    ]
    return -(logits.log_softmax(dim=-1) + logits.new_tensor(likelihoods).log()).logsumexp(dim=-1).mean()


def compute_supervised_loss(network: Network, collator: BatchCollator, groups: ExampleBatch) -> torch.Tensor:
    """Return the negative log-likelihood of `groups`.

    The article under which a comment was posted gives a hard label, or a weak label if the batch has labelled groups.
    """
    logits, has_labels = network(collator.collate_batch(groups)), any(group.is_labelled for group in groups)
    return _compute_negative_log_likelihood(logits, groups, network.config.kinds, has_labels)


def _compute_kl_divergence(teacher_logits: torch.Tensor, student_logits: torch.Tensor) -> torch.Tensor:
    """Return the mean KL divergence from the teacher, scaled by _TEMPERATURE squared."""
    teacher_log_probs = (teacher_logits / _TEMPERATURE).log_softmax(dim=1)
    student_log_probs = (student_logits / _TEMPERATURE).log_softmax(dim=1)
    return (teacher_log_probs.exp() * (teacher_log_probs - student_log_probs)).sum(dim=1).mean() * _TEMPERATURE**2


def _compute_hidden_state_loss(
    student_states: list[torch.Tensor],
    teacher_states: list[torch.Tensor],
    batch: Batch,
    word_start_indices: torch.Tensor,
) -> torch.Tensor:
    """Return the mean squared error of the hidden states at every second layer, counted from the last.

    A word's target is the mean teacher state of its tokens. The [CLS] rows get half of each layer's weight.
    """
    errors = [(student_states[-1] - teacher_states[-1]).square().mean()]
    for student_state, teacher_state in zip(student_states[-3::-2], teacher_states[-3::-2], strict=False):
        error = (student_state - compute_span_means(teacher_state, word_start_indices)).square().mean(dim=1)
        errors.append((error.mean() + error[batch.cls_indices].mean()) / 2)
    return torch.stack(errors).mean()


def _blend_auxiliary_logits(logits: torch.Tensor, auxiliary_logits: torch.Tensor, kinds: Sequence[str]) -> torch.Tensor:
    """Interpolate the relevance log-odds of `logits` towards those of `auxiliary_logits`.

    The auxiliary teacher has seen no labelled kinds, so the odds between the relevant kinds are not changed.
    """
    relevant = torch.tensor([kind in RELEVANT_KINDS for kind in kinds], device=logits.device)
    log_odds = compute_relevance_log_odds(logits, kinds)
    auxiliary_log_odds = compute_relevance_log_odds(auxiliary_logits, kinds)
    return logits + relevant * _AUXILIARY_TEACHER_WEIGHT * (auxiliary_log_odds - log_odds)[:, None]


def compute_distillation_loss(
    student: PairNetwork,
    teacher: ReferenceEngine,
    auxiliary_teacher: ReferenceEngine | None,
    collator: BatchCollator,
    groups: ExampleBatch,
) -> torch.Tensor:
    """Return the sum of the logit distillation, supervised and hidden-state losses."""
    batch, teacher_trace, student_trace = collator.collate_batch(groups), Trace(), Trace()
    with torch.no_grad(), torch.autocast(collator.device.type, enabled=False):
        teacher_logits = teacher.forward(batch, teacher_trace)
        if auxiliary_teacher:
            teacher_logits = _blend_auxiliary_logits(
                teacher_logits, auxiliary_teacher.forward(batch), student.config.kinds
            )
    logits = student(batch, trace=student_trace)
    loss = _compute_kl_divergence(teacher_logits, logits) + _compute_negative_log_likelihood(
        logits, groups, student.config.kinds, use_weak_labels=True
    )
    return loss + _HIDDEN_STATE_LOSS_WEIGHT * _compute_hidden_state_loss(
        student_trace.states, teacher_trace.states, *student.merge_tokens_into_words(batch)
    )
