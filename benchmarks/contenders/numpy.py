import numpy as np

add = np.add


def matmul(A, B):
    return A @ B


def matmul_relu(A, B):
    return np.maximum(A @ B, 0)


def sum_hw(x):
    return x.sum(axis=(2, 3))


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def layer_norm(x, gain, bias):
    centred = x - x.mean(axis=1, keepdims=True)
    variance = (centred * centred).mean(axis=1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * gain + bias


def gelu(x, a, b):
    y = x * a + b
    return 0.5 * y * (1 + np.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))
