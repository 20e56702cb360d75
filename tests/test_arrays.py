"""The shortcuts that depend on an array's size or kind change no result."""

import copy
import pickle

import cv2
import numpy as np
import paddle
import pytest
from support import close, identity, noise

import patta as tta
from patta import arrays
from patta import functional as F
from patta.arrays import planes

D4 = tta.aliases.d4_transform()


@pytest.fixture
def three_threads():
    before = cv2.getNumThreads()
    cv2.setNumThreads(3)
    yield
    cv2.setNumThreads(before)


@pytest.mark.parametrize("side", [3, 101])
def test_a_borrowed_tensor_cannot_be_written_and_comes_back_as_a_copy(side):
    x = paddle.to_tensor(noise(2, side, side)).transpose([0, 2, 1])
    borrowed = arrays.borrow(x)
    with pytest.raises(ValueError, match="read-only"):
        borrowed[0] = 0
    arrays.tensor(borrowed).zero_()
    close(borrowed, noise(2, side, side).swapaxes(1, 2))


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64"])
def test_an_array_becomes_a_tensor_of_its_shape_and_type(shape, dtype):
    first, second = (arrays.tensor(np.full(shape, value, dtype)) for value in (1, 0))
    assert (list(first.shape), arrays.dtype(first)) == (list(shape), dtype)
    assert first.numpy().all()
    assert not second.numpy().any()


def test_large_turns_and_merges_on_several_threads(three_threads):
    x = noise(2, 4, 601, 523)
    for k in (1, 2, 3):
        close(F.rot90(paddle.to_tensor(x), k), np.rot90(x, k, (2, 3)))
    close(tta.SegmentationTTAWrapper(identity, D4, weights=range(1, 9))(x), x)


@pytest.mark.parametrize("size", [(4096, 1), (1, 4096), (4097, 2), (129, 67)])
@pytest.mark.parametrize("channels", [1, 2])
def test_turns_of_thin_images(size, channels):
    x = noise(1, channels, *size)
    for view in D4:
        close(view.deaugment_mask(view.augment_image(paddle.to_tensor(x))), x)
    close(F.hflip(paddle.to_tensor(x)), x[..., ::-1])
    close(tta.SegmentationTTAWrapper(identity, D4)(x), x)


@pytest.mark.parametrize(
    "transform",
    [tta.HorizontalShift([0.3]), tta.Scale([1.5]), tta.FiveCrops(), tta.Rotate90([90, 180])],
    ids=repr,
)
def test_gradients_match_a_step_along_them(transform):
    def loss(x):
        return (wrapper(x) * paddle.to_tensor(weights)).sum()

    wrapper = tta.SegmentationTTAWrapper(
        identity, transform, flip_pairs=[(0, 1)], pad_to_multiple=4, differentiable=True
    )
    values, weights, step = (noise(2, 2, 9, 11, seed=seed) for seed in range(3))
    x = paddle.to_tensor(values, stop_gradient=False)
    loss(x).backward()
    close((x.grad.numpy() * step).sum(), loss(values + step) - loss(values), 1e-3)


def test_an_error_on_another_thread_is_not_lost(three_threads):
    x = np.zeros((3, 1024, 1024), "float32")
    x[2] = 1

    def combine(target, strip, out):
        if strip.any():
            raise MemoryError

    with pytest.raises(MemoryError):
        planes.fold(combine, x.copy(), x[..., ::-1], 1)


@pytest.mark.parametrize("k", [1, 2, 3])
def test_turns_have_first_and_second_gradients(k):
    values, weights = noise(1, 2, 5, 5), noise(1, 2, 5, 5, seed=1)
    x = paddle.to_tensor(values, stop_gradient=False)
    (first,) = paddle.grad(
        (F.rot90(x, k) ** 2 * paddle.to_tensor(weights)).sum(), x, None, True, True
    )
    (second,) = paddle.grad(first.sum(), x)
    close(first.detach(), 2 * values * np.rot90(weights, -k, (2, 3)))
    close(second, 2 * np.rot90(weights, -k, (2, 3)))


def test_one_size_does_not_reach_the_next():
    def policy():
        return [tta.FiveCrops(), tta.Scale([1.5]), tta.Rotate90([90])]

    used = tta.SegmentationTTAWrapper(identity, policy())
    for size in [(16, 24), (24, 16), (31, 37), (16, 24)]:
        x = noise(1, 2, *size)
        close(used(x), tta.SegmentationTTAWrapper(identity, policy())(x))
    for twin in (copy.deepcopy(used), pickle.loads(pickle.dumps(used))):
        close(twin(x), used(x))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float16", "float32", "float64"])
def test_a_change_of_values_treats_tensors_and_arrays_alike(dtype):
    x = (noise(1, 3, 5, 7) * 255).astype(dtype)
    for view in list(tta.OneOf([tta.Add([30]), tta.Multiply([1.5]), tta.AverageBlur([3])]))[1:]:
        given = paddle.to_tensor(x)
        found, expected = view.augment_image(given), view.augment_image(x)
        assert found.dtype == expected.dtype == given.dtype
        close(found, expected)
        close(given, x)
