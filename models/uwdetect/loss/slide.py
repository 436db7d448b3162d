"""EMASlideLoss, WaveDet's weighting of hard samples (eq. 21-23)."""

import torch
from torch import Tensor, nn

DECAY, TAU = 0.999, 2000
MARGIN = 0.2


class EMASlideLoss(nn.Module):
    """Weights for the class loss, highest for targets near a moving mean of the positives' IoU."""

    sigma: Tensor
    updates: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("sigma", torch.tensor(1.0))
        self.register_buffer("updates", torch.tensor(0))

    @torch.no_grad()
    def forward(self, targets: Tensor, iou_sum: Tensor, positives: Tensor) -> Tensor:
        """One weight per soft target score. In training, any positives first move the threshold."""
        if self.training:
            seen = positives > 0
            self.updates += seen
            decay = -DECAY * torch.expm1(self.updates / -TAU)
            self.sigma.lerp_(iou_sum / positives.clamp(min=1), (1 - decay) * seen)
        sigma = self.sigma.clamp(min=MARGIN)  # keeps the background, at 0, at weight 1
        return torch.where(targets <= sigma - MARGIN, 1.0, (1 - targets.maximum(sigma)).exp())
