"""A quicker matrix product for decode steps on a CPU."""

from torch import Tensor, nn

_FEW_ROWS = 64


class FewRowsLinear(nn.Linear):
    """For a few rows, a CPU's BLAS is up to twice as fast with the weights on the left."""

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu or not 1 < input.shape[:-1].numel() <= _FEW_ROWS:
            return super().forward(input)
        columns = input.flatten(0, -2).T
        output = (
            self.weight @ columns if self.bias is None else self.bias[:, None].addmm(self.weight, columns)
        )
        return output.T.contiguous().view(*input.shape[:-1], -1)


def use_few_rows_linear(*parts: nn.Module) -> None:
    """The layers keep their weights and names."""
    for part in parts:
        for module in part.modules():
            if type(module) is nn.Linear:
                module.__class__ = FewRowsLinear
