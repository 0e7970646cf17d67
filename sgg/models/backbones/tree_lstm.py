"""VCTree's two-way TreeLSTM. Its cells have a highway output, which is also the state that they pass on."""

import torch
from torch import Tensor, nn

from sgg.models.backbones.trees import Levels
from sgg.models.linear import Parts, linear_on


class TreeLSTM(nn.Module):
    """Takes and gives one row for each node, in the order of `Levels`."""

    def __init__(self, input_width: int, hidden: int) -> None:
        super().__init__()
        self.upward, self.downward = Upward(input_width, hidden // 2), Downward(input_width, hidden // 2)

    def forward(self, nodes: Parts, levels: Levels) -> Tensor:
        return torch.cat([self.upward(nodes, levels), self.downward(nodes, levels)], dim=1)


class Upward(nn.Module):
    """Gates: input, output, forget left, forget right, candidate, highway."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.highway = _gates(input_width, width, [0])
        self.input, self.left, self.right = (
            _gates(source, width, [0, 0, forget, forget, 0, 0])
            for source, forget in ((input_width, 0), (width, 0.5), (width, 0.5))
        )

    def forward(self, nodes: Parts, levels: Levels) -> Tensor:
        inputs = linear_on(nodes, self.input.weight, self.input.bias + self.left.bias + self.right.bias).split(
            levels.sizes
        )
        highways = linear_on(nodes, self.highway.weight, self.highway.bias).split(levels.sizes)
        weight = torch.cat([self.left.weight, self.right.weight], dim=1).T
        outputs = []
        state, slots = self.input.bias.new_zeros(0, 2 * self.width), levels.order[:0]
        for level in reversed(range(len(levels.sizes))):
            children = state.new_zeros(2 * levels.sizes[level], 2 * self.width).index_copy_(0, slots, state)
            hidden, cells = children.view(-1, 2, 2, self.width).unbind(2)
            gates = torch.addmm(inputs[level], hidden.flatten(1), weight)
            write, read, *forget, candidate, carry = _activate(gates, self.width)
            left, right = cells.unbind(1)
            cell = (write * candidate).addcmul(forget[0], left).addcmul(forget[1], right)
            outputs.append(highway(cell, read, carry, highways[level]))
            state, slots = torch.cat([outputs[-1], cell], dim=1), levels.child_slots[level]
        return torch.cat(outputs[::-1])


class Downward(nn.Module):
    """Gates: input, output, forget, candidate, highway."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.highway = _gates(input_width, width, [0])
        self.input, self.parent = _gates(input_width, width, [0] * 5), _gates(width, width, [0, 0, 1, 0, 0])

    def forward(self, nodes: Parts, levels: Levels) -> Tensor:
        inputs = linear_on(nodes, self.input.weight, self.input.bias + self.parent.bias).split(levels.sizes)
        highways = linear_on(nodes, self.highway.weight, self.highway.bias).split(levels.sizes)
        outputs = []
        hidden = cell = self.input.bias.new_zeros(1, self.width)
        for level, parents in enumerate(levels.parents):
            hidden, cell = self.step(inputs[level], highways[level], hidden, cell, parents)
            outputs.append(hidden)
        return torch.cat(outputs)

    def step(
        self, gates: Tensor, shortcut: Tensor, hidden: Tensor, cell: Tensor, parents: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A level's states, from its input's terms (all biases included) and the states of the level above."""
        gates = torch.addmm(gates, hidden.index_select(0, parents), self.parent.weight.T)
        write, read, forget, candidate, carry = _activate(gates, self.width)
        cell = (write * candidate).addcmul(forget, cell.index_select(0, parents))
        return highway(cell, read, carry, shortcut), cell


def _activate(gates: Tensor, width: int) -> tuple[Tensor, ...]:
    """Sigmoids, but for a tanh on the candidate, which is the last gate but one. States stay in float32."""
    *others, candidate, carry = gates.float().split([gates.shape[1] - 2 * width, width, width], dim=1)
    return *others[0].sigmoid().split(width, dim=1), candidate.tanh(), carry.sigmoid()


def highway(cell: Tensor, read: Tensor, carry: Tensor, shortcut: Tensor) -> Tensor:
    return torch.lerp(shortcut.float(), read * cell.tanh(), carry)


def _gates(input_width: int, width: int, biases: list[float]) -> nn.Linear:
    """A layer with one orthogonal block, and one starting bias, for each gate."""
    layer = nn.Linear(input_width, width * len(biases))
    with torch.no_grad():
        for block in layer.weight.split(width):
            nn.init.orthogonal_(block)
        layer.bias.copy_(torch.tensor(biases).repeat_interleave(width))
    return layer
