"""Streaming sufficient statistics for ridge regression."""

import torch

from newsim.training.loop import create_autocast_context


class RidgeStatistics:
    """Weighted second moments of rows whose first `input_size` columns are inputs and whose others are targets."""

    def __init__(self, input_size: int) -> None:
        self._input_size = input_size
        self.origin = self.moments = torch.empty(0)

    def add_rows(self, rows: torch.Tensor, weights: torch.Tensor | None = None) -> None:
        """Accumulate `rows` [rows, columns], each counted by the square of its entry in `weights` [rows, 1]."""
        weights = rows.new_ones(len(rows), 1) if weights is None else weights
        if not len(self.origin):
            # Rows are centred near their mean, or 16-bit products would lose the variance to cancellation.
            self.origin = (rows * weights**2).sum(dim=0) / weights.square().sum().clamp(min=1e-30)
            # Row and column 0 belong to a constant input.
            self.moments = rows.new_zeros(1 + self._input_size, 1 + rows.shape[1])
        weighted = torch.cat([weights, (rows - self.origin) * weights], dim=1)
        with create_autocast_context(rows.device):
            self.moments += weighted[:, : 1 + self._input_size].T @ weighted
