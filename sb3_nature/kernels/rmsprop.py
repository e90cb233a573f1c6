"""`NatureRMSprop`'s step in one pass over memory, where torch's operations take seven."""

import numpy as np

from sb3_nature.kernels import kernel


@kernel
def step(
    weights: np.ndarray, grads: np.ndarray, means: np.ndarray, squares: np.ndarray, lr: float, alpha: float, eps: float
) -> None:
    """The arrays are flat, and float32."""
    rate, kept, added, floor = np.float32(lr), np.float32(alpha), np.float32(1 - alpha), np.float32(eps)
    for i in range(len(weights)):
        grad = grads[i]
        mean = means[i] = kept * means[i] + added * grad
        square = squares[i] = kept * squares[i] + added * grad * grad
        weights[i] -= rate * grad / np.sqrt(square - mean * mean + floor)
