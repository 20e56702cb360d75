"""Policies to draw from, and their views as plain NumPy functions."""

import itertools

import numpy as np
from hypothesis import strategies as st
from support import positional, resized

import patta as tta

ODD = st.sampled_from([31, 37, 41, 47])


def turn(k):
    return (lambda x: np.rot90(x, k, (2, 3))), (lambda y, shape: np.rot90(y, -k, (2, 3)))


def both_ways(function):
    return function, lambda y, shape: function(y)


def translate(x):
    return np.pad(x, [(0, 0)] * 3 + [(3, 0)])[..., :-3]


def untranslate(y, shape):
    """NaN marks what a view could not see."""
    return np.pad(y[..., 3:], [(0, 0)] * 3 + [(0, 3)], constant_values=np.nan)


KEEP = both_ways(lambda x: x)
# Each transform, with a (do, undo) pair for each of its values.
NAIVE = [
    (tta.HorizontalFlip(), [KEEP, both_ways(lambda x: x[..., ::-1])]),
    (tta.VerticalFlip(), [KEEP, both_ways(lambda x: x[..., ::-1, :])]),
    (tta.Transpose(), [KEEP, both_ways(lambda x: x.swapaxes(2, 3))]),
    (tta.Rotate90([90, 180]), [KEEP, turn(1), turn(2)]),
    (tta.Multiply([0.5]), [KEEP, (lambda x: x / 2, KEEP[1])]),
    (
        tta.VerticalShift([0.2]),
        [
            KEEP,
            (
                lambda x: np.roll(x, int(0.2 * x.shape[2]), 2),
                lambda y, s: np.roll(y, -int(0.2 * s[0]), 2),
            ),
        ],
    ),
]
RESAMPLING = [
    (
        tta.Scale([1.3], "linear"),
        [KEEP, (lambda x: resized(x, [int(1.3 * side) for side in x.shape[2:]]), resized)],
    ),
    (tta.Translate([(3, 0)]), [KEEP, (translate, untranslate)]),
]


def naive_views(parts, x):
    for pairs in itertools.product(*(pairs for _, pairs in parts)):
        view, shapes = x, []
        for do, _ in pairs:
            shapes.append(view.shape[2:])
            view = do(view)
        y = positional(view)
        for (_, undo), shape in zip(pairs[::-1], shapes[::-1]):
            y = undo(y, shape)
        yield y


@st.composite
def naive_policies(draw):
    parts = draw(st.lists(st.sampled_from(NAIVE), max_size=3))
    return draw(st.permutations([*parts, draw(st.sampled_from(RESAMPLING))]))


GEOMETRY = [
    tta.HorizontalFlip(),
    tta.VerticalFlip(),
    tta.Transpose(),
    tta.Rotate90([90, 270]),
    tta.HorizontalShift([0.06]),
    tta.VerticalShift([-0.06]),
    tta.Scale([0.8, 1.7], "linear"),
    tta.Scale([1.4], "linear", align_corners=True),
    tta.Resize([(40, 56)], interpolation="linear"),
    tta.Rotate(limit=180),
    tta.Zoom([0.8, 1.15]),
    tta.Translate([(2, -0.05)]),
]
