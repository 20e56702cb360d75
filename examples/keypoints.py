"""Average a biased keypoint model over flips, which cancels its bias."""

import paddle

import patta as tta


def model(images):
    """The brightest pixel, as (x, y), always found one pixel too far right."""
    index, width = images.flatten(1).argmax(1), images.shape[3]
    return paddle.stack([index % width + 1, index // width], axis=1).astype("float32")


image = paddle.zeros([1, 1, 48, 64])
image[0, 0, 10, 20] = 1

# The point has no twin on the other side, so there are no pairs for a mirror to swap.
wrapper = tta.KeypointsTTAWrapper(model, "flip", flip_pairs=[], pixel_centers=True)
print("the point is at [20, 10]")
print("plain:", model(image).tolist(), "with TTA:", wrapper(image).tolist())
