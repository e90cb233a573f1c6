"""The layers after a conv stack's dense product. They are so small that torch's time would go into its calls."""

from typing import NamedTuple

import numpy as np

from sb3_nature.kernels import kernel
from sb3_nature.kernels.products import dot, relu


class Block(NamedTuple):
    """A layer norm, a ReLU and a dense layer. The arrays share their memory with torch's tensors."""

    eps: float
    gain: np.ndarray  #: empty where there is no layer norm
    gain_grad: np.ndarray
    shift: np.ndarray
    shift_grad: np.ndarray
    weight: np.ndarray
    weight_grad: np.ndarray
    bias: np.ndarray
    bias_grad: np.ndarray


@kernel
def _activate(x: np.ndarray, block: Block, normal: np.ndarray, active: np.ndarray) -> np.float32:
    """Fill in a row after normalising and after the ReLU, and return the factor that normalised it."""
    scale = np.float32(1)
    if len(block.gain):
        active[:] = 1
        mean = dot(x, active) / np.float32(len(x))
        for i in range(len(x)):
            normal[i] = x[i] - mean
        scale = np.float32(1 / np.sqrt(dot(normal, normal) / len(x) + block.eps))
        for i in range(len(x)):
            normal[i] *= scale
            active[i] = normal[i] * block.gain[i] + block.shift[i]
    else:
        for i in range(len(x)):
            active[i] = x[i]
    relu(active)
    return scale


@kernel
def forward(x: np.ndarray, blocks: tuple[Block, ...], mixing: np.ndarray) -> list[np.ndarray]:
    """Return each block's input, then the Q-values.

    :param mixing: (actions, outputs of the last block), which makes Q-values of those outputs
    """
    values = [x]
    for block in blocks:
        normal, active = np.empty_like(x[0]), np.empty_like(x[0])
        x = np.empty((len(x), len(block.weight)), np.float32)
        for row in range(len(x)):
            _activate(values[-1][row], block, normal, active)
            for unit in range(x.shape[1]):
                x[row, unit] = dot(active, block.weight[unit]) + block.bias[unit]
        values.append(x)
    q = values[-1] = np.empty((len(x), len(mixing)), np.float32)
    for row in range(len(x)):
        for action in range(len(mixing)):
            q[row, action] = dot(x[row], mixing[action])
    return values


@kernel
def _add_scaled(total: np.ndarray, scale: np.float32, x: np.ndarray) -> None:
    if scale != 0:
        for i in range(len(total)):
            total[i] += scale * x[i]


@kernel
def _block_backward(inputs: np.ndarray, block: Block, out_grad: np.ndarray) -> np.ndarray:
    block.weight_grad[:] = 0
    for total in (block.gain_grad, block.shift_grad, block.bias_grad):
        total[:] = 0
    input_grad, normal, active = np.zeros_like(inputs), np.empty_like(inputs[0]), np.empty_like(inputs[0])
    for row in range(len(inputs)):
        grad, scale = input_grad[row], _activate(inputs[row], block, normal, active)
        for unit in range(len(block.weight)):
            block.bias_grad[unit] += out_grad[row, unit]
            _add_scaled(block.weight_grad[unit], out_grad[row, unit], active)
            _add_scaled(grad, out_grad[row, unit], block.weight[unit])
        for i in range(len(grad)):
            grad[i] = grad[i] if active[i] > 0 else np.float32(0)
        if len(block.gain):
            mean = dot(grad, block.gain) / np.float32(len(grad))
            for i in range(len(grad)):
                block.shift_grad[i] += grad[i]
                block.gain_grad[i] += grad[i] * normal[i]
                grad[i] = (grad[i] * block.gain[i] - mean) * scale
            _add_scaled(grad, -dot(grad, normal) / np.float32(len(grad)), normal)
    return input_grad


@kernel
def backward(
    q_grad: np.ndarray, inputs: tuple[np.ndarray, ...], blocks: tuple[Block, ...], mixing: np.ndarray
) -> np.ndarray:
    """Fill the blocks' gradients, and return that of the first one's input."""
    grad = np.zeros((len(q_grad), mixing.shape[1]), np.float32)
    for row in range(len(grad)):
        for action in range(len(mixing)):
            _add_scaled(grad[row], q_grad[row, action], mixing[action])
    for i in range(len(blocks) - 1, -1, -1):
        grad = _block_backward(inputs[i], blocks[i], grad)
    return grad
