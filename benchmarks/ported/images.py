"""Image pipelines of the kinds among Halide's applications."""

import numpy as np

from benchmarks.ported.catalog import f32, ints, workload


def grey(n):
    return {"image": f32(n, 3 * n // 2, low=0)}


def colour(n):
    return {"image": f32(n, 3 * n // 2, 3, low=0)}


def halved(x):
    """A binomial filter, and every second pixel."""
    p = np.pad(x, ((1, 1), (1, 1)) + ((0, 0),) * (x.ndim - 2), mode="edge")
    rows = (p[:-3:2] + 3 * (p[1:-2:2] + p[2:-1:2]) + p[3::2]) / 8
    return (rows[:, :-3:2] + 3 * (rows[:, 1:-2:2] + rows[:, 2:-1:2]) + rows[:, 3::2]) / 8


def doubled(x):
    """Bilinear."""
    p = np.pad(
        x.repeat(2, axis=0).repeat(2, axis=1), ((1, 1), (1, 1)) + ((0, 0),) * (x.ndim - 2), mode="edge"
    )
    rows = (p[:-2] + 2 * p[1:-1] + p[2:]) / 4
    return (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 4


def luma(image):
    return 0.299 * image[..., 0] + 0.587 * image[..., 1] + 0.114 * image[..., 2]


def box_3x3(x):
    rows = x[:-2] + x[1:-1] + x[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]


@workload(2048, lambda n: {"image": ints("uint16", 4096, n, 3 * n // 2)})
def blur(image):
    across = (image[:, :-2] + image[:, 1:-1] + image[:, 2:]) // 3
    return (across[:-2] + across[1:-1] + across[2:]) // 3


@workload(1024, colour)
def unsharp(image):
    weights = [float(w) for w in np.exp(-(np.arange(-3, 4) ** 2) / 4.5) / 3.69]
    plain = luma(image) + 0.01
    h, w = plain.shape
    p = np.pad(plain, 3, mode="edge")
    down = sum(weight * p[k : k + h] for k, weight in enumerate(weights))
    soft = sum(weight * down[:, k : k + w] for k, weight in enumerate(weights))
    return image * ((2 * plain - soft) / plain)[..., None]


@workload(1024, lambda n: {"image": f32(3, n, 3 * n // 2, low=0)})
def harris(image):
    g = 0.299 * image[0] + 0.587 * image[1] + 0.114 * image[2]
    dy = (g[2:, :-2] + 2 * g[2:, 1:-1] + g[2:, 2:] - g[:-2, :-2] - 2 * g[:-2, 1:-1] - g[:-2, 2:]) / 12
    dx = (g[:-2, 2:] + 2 * g[1:-1, 2:] + g[2:, 2:] - g[:-2, :-2] - 2 * g[1:-1, :-2] - g[2:, :-2]) / 12
    xx, yy, xy = box_3x3(dx * dx), box_3x3(dy * dy), box_3x3(dx * dy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


@workload(1024, lambda n: {"raw": ints("uint16", 1024, n, 3 * n // 2), "matrix": f32(3, 3, low=0, high=0.5)})
def camera_pipe(raw, matrix):
    x = raw.astype(np.float32) / 1023
    p = np.pad(x, 2, mode="reflect")
    x = np.minimum(
        x, np.maximum(np.maximum(p[:-4, 2:-2], p[4:, 2:-2]), np.maximum(p[2:-2, :-4], p[2:-2, 4:]))
    )
    red, green, blue = x[::2, 1::2], (x[::2, ::2] + x[1::2, 1::2]) / 2, x[1::2, ::2]
    rgb = np.stack([doubled(red), doubled(green), doubled(blue)], axis=-1)
    return np.clip(rgb @ matrix.T, 0.001, 1) ** (1 / 2.2)


@workload(768, grey)
def local_laplacian(image):
    levels = 4
    targets = np.linspace(0, 1, levels, dtype=np.float32)[:, None, None]
    apart = image - targets
    remapped = list(image + 0.5 * apart * np.exp(-8 * apart**2))
    guide, details = image, []
    for _ in range(3):
        smaller = [halved(own) for own in remapped]
        weights = [np.maximum(1 - np.abs(guide * (levels - 1) - k), 0) for k in range(levels)]
        details.append(
            sum(w * (own - doubled(s)) for w, own, s in zip(weights, remapped, smaller, strict=True))
        )
        remapped, guide = smaller, halved(guide)
    result = guide
    for detail in reversed(details):
        result = doubled(result) + detail
    return result


@workload(768, lambda n: {"image": f32(n, 3 * n // 2, 4, low=0.1)})
def interpolate(image):
    alpha = image[..., 3:]
    pyramid = [np.concatenate([image[..., :3] * alpha, alpha], axis=-1)]
    for _ in range(3):
        pyramid.append(halved(pyramid[-1]))
    filled = pyramid.pop()
    for level in reversed(pyramid):
        filled = level + (1 - level[..., 3:]) * doubled(filled)
    return filled[..., :3] / filled[..., 3:]


@workload(384, grey)
def non_local_means(image):
    h, w = image.shape
    p = np.pad(image, 3, mode="edge")
    total, weight = np.zeros_like(image), np.zeros_like(image)
    for dy in range(5):
        for dx in range(5):
            other = p[dy : dy + h + 2, dx : dx + w + 2]
            likeness = np.exp(-2 * box_3x3((other - p[2:-2, 2:-2]) ** 2))
            total += likeness * other[1:-1, 1:-1]
            weight += likeness
    return total / weight


@workload(768, lambda n: grey(n) | {"grid": f32(n // 8 + 1, 3 * n // 16 + 1, 11)})
def bilateral_slice(image, grid):
    h, w = image.shape
    y, x, z = np.arange(h)[:, None], np.arange(w), image * 9
    level = z.astype(np.int32)
    fy, fx, fz = (y % 8 / 8).astype(np.float32), (x % 8 / 8).astype(np.float32), z - np.floor(z)

    def plane(dy):
        def line(dx):
            low, high = (grid[y // 8 + dy, x // 8 + dx, level + dz] for dz in (0, 1))
            return low + fz * (high - low)

        return line(0) * (1 - fx) + line(1) * fx

    return plane(0) * (1 - fy) + plane(1) * fy


@workload(1024, lambda n: {"image": ints("uint8", 256, n, 3 * n // 2, 3), "curve": ints("uint8", 256, 256)})
def tone_curve(image, curve):
    return curve[image]


@workload(1536, lambda n: {"image": ints("uint8", 256, n, 3 * n // 2)})
def max_filter(image):
    h, w = image.shape
    p = np.pad(image, 3, mode="edge")
    down = p[:h]
    for k in range(1, 7):
        down = np.maximum(down, p[k : k + h])
    result = down[:, :w]
    for k in range(1, 7):
        result = np.maximum(result, down[:, k : k + w])
    return result


@workload(1024, grey)
def stencil_chain(image):
    h, w = image.shape
    for _ in range(4):
        p = np.pad(image, 2, mode="edge")
        image = sum((i + 1) * (j + 1) / 225 * p[i : i + h, j : j + w] for i in range(5) for j in range(5))
    return image


@workload(1536, grey)
def haar_wavelet(image):
    def split(x):
        return np.concatenate([x[:, ::2] + x[:, 1::2], x[:, ::2] - x[:, 1::2]], axis=1) / 2

    return split(split(image).T).T


@workload(1024, colour)
def rotate_and_shrink(image):
    h, w, _ = image.shape
    return image.reshape(h // 2, 2, w // 2, 2, 3).mean(axis=(1, 3)).transpose(1, 0, 2)[::-1]
