"""Merge five folds and their flips, and see how far they disagree."""

import paddle

import patta as tta

folds = [paddle.nn.Conv2D(3, 4, 3, padding=1) for _ in range(5)]  # Or five paths, by load_model.
wrapper = tta.SegmentationTTAWrapper(
    tta.Ensemble(folds), tta.aliases.hflip_transform(), activation="softmax"
)
prediction = wrapper.predict(paddle.rand([1, 3, 48, 64]))
print(
    "passes:", prediction.views_used.item(), "mean agreement:", prediction.agreement.mean().item()
)
