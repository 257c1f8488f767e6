"""Layers of neural networks, forwards and backwards."""

import numpy as np

from benchmarks.ported.catalog import f32, ints, workload
from perfmodel import repeat


def weights(*shape):
    return f32(*shape, low=-0.1, high=0.1)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def normalised(x):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)


@workload(384, lambda n: {"x": f32(n, 256), "qkv": weights(256, 768), "out": weights(256, 256)})
def attention(x, qkv, out):
    tokens, heads = len(x), 4
    q, k, v = (x @ qkv).reshape(tokens, 3, heads, -1).transpose(1, 2, 0, 3)
    scores = np.where(np.arange(tokens)[:, None] >= np.arange(tokens), q @ k.swapaxes(1, 2) / 8, -1e9)
    return (softmax(scores) @ v).transpose(1, 0, 2).reshape(tokens, -1) @ out


@workload(2048, lambda n: {"q": f32(2, 8, 1, 64), "k": f32(2, 8, n, 64), "v": f32(2, 8, n, 64)})
def decode_attention(q, k, v):
    return softmax(q @ k.swapaxes(-1, -2) / 8) @ v


@workload(256, lambda n: {"x": f32(2, n, 256), "up": weights(1024, 256), "down": weights(256, 1024)})
def transformer_mlp(x, up, down):
    h = normalised(x) @ up.T
    return x + (0.5 * h * (1 + np.tanh(0.79788456 * (h + 0.044715 * h**3)))) @ down.T


@workload(48, lambda n: {"x": f32(2, n, n, 64), "w": weights(3, 3, 64, 64), "bias": f32(64)})
def convolution_layer(x, w, bias):
    n = x.shape[1]
    p = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return np.maximum(bias + sum(p[:, i : i + n, j : j + n] @ w[i, j] for i in range(3) for j in range(3)), 0)


@workload(112, lambda n: {"x": f32(2, n, n, 32), "depth": weights(3, 3, 32), "point": weights(32, 64)})
def separable_convolution(x, depth, point):
    n = x.shape[1]
    p = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return (
        np.clip(sum(p[:, i : i + n, j : j + n] * depth[i, j] for i in range(3) for j in range(3)), 0, 6)
        @ point
    )


@workload(112, lambda n: {"x": f32(8, 32, n, n)})
def max_pool(x):
    batch, channels, h, w = x.shape
    return x.reshape(batch, channels, h // 2, 2, w // 2, 2).max(axis=(3, 5))


@workload(48, lambda n: {"x": f32(16, 64, n, n), "gain": f32(64), "bias": f32(64)})
def batch_norm(x, gain, bias):
    mean, variance = x.mean(axis=(0, 2, 3), keepdims=True), x.var(axis=(0, 2, 3), keepdims=True)
    return (x - mean) / np.sqrt(variance + 1e-5) * gain[:, None, None] + bias[:, None, None]


@workload(256, lambda n: {"x": f32(n, 784), "t": f32(n, 32), "w1": weights(784, 256), "w2": weights(256, 32)})
def mlp_backward(x, t, w1, w2):
    h = np.tanh(x @ w1)
    dy = (h @ w2 - t) / len(x)
    dh = dy @ w2.T * (1 - h * h)
    return x.T @ dh, dh.sum(axis=0), h.T @ dy


@workload(1024, lambda n: {"x": f32(2, n, 768), "dy": f32(2, n, 768), "gain": f32(768)})
def layer_norm_backward(x, dy, gain):
    unit, scaled = normalised(x), dy * gain
    inner = scaled - scaled.mean(-1, keepdims=True) - unit * (scaled * unit).mean(-1, keepdims=True)
    return inner / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5), (dy * unit).sum(axis=(0, 1))


@workload(512, lambda n: {"ids": ints("int64", 16 * n, 8, n), "table": f32(16 * n, 512), "at": f32(n, 512)})
def embedding(ids, table, at):
    return normalised(table[ids] + at)


@workload(2048, lambda n: {"logits": f32(n, 1000), "labels": ints("int32", 1000, n)})
def cross_entropy(logits, labels):
    p = softmax(logits)
    loss = -np.log(p[np.arange(len(p)), labels]).mean()
    return loss, p - (labels[:, None] == np.arange(1000)).astype(np.float32), logits.argmax(axis=1)


@workload(32, lambda n: {"x": f32(n, 128), "h": f32(n, 256), "c": f32(n, 256), "w": weights(384, 1024)})
def lstm(x, h, c, w):
    def step(state):
        h, c = state
        i, f, g, o = np.split(np.concatenate([x, h], axis=1) @ w, 4, axis=1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c

    return repeat(12, step, (h, c))


@workload(1024, lambda n: {"x": f32(2, 16, n, 64), "angle": f32(n, 32)})
def rotary_embedding(x, angle):
    even, odd, cos, sin = x[..., ::2], x[..., 1::2], np.cos(angle), np.sin(angle)
    return np.stack([even * cos - odd * sin, even * sin + odd * cos], axis=-1).reshape(x.shape)
