"""One library on one job, in a process of its own. Each line on its input starts a timed turn."""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import rivals
from benchmarks.memory import peak_mb

SCALES = [0.75, 1, 1.25]
TILE, OVERLAP = 512, 128
TURN = 1  # Seconds
SETTLING_RUNS = 6


def familiar(tta, merger, job, model, x):
    """The job in the API that patta, PaTTA and ttach share."""
    if job == "merge":

        def undo_and_merge():
            merged = merger(type="mean", n=8)
            for transformer in tta.aliases.d4_transform():
                merged.append(transformer.deaugment_mask(x))
            return merged.result

        return undo_and_merge
    if job in ("crops", "early"):
        wrapper = tta.ClassificationTTAWrapper(model, tta.aliases.ten_crop_transform(224, 224))
    elif job == "d4":
        wrapper = tta.SegmentationTTAWrapper(model, tta.aliases.d4_transform())
    else:
        views = tta.Compose([tta.HorizontalFlip(), tta.Scale(SCALES, "bilinear", False)])
        wrapper = tta.SegmentationTTAWrapper(model, views)
    return lambda: wrapper(x)


def with_ttach(job, path, x, folder):
    import torch
    import ttach

    from benchmarks import torch_models

    torch.set_grad_enabled(False)
    name = "resnet18" if job in ("crops", "early") else "camvid"
    model = getattr(torch_models, name)(folder / f"{name}.npz")
    return familiar(ttach, ttach.base.Merger, job, model, torch.from_numpy(x))


def with_paddle(library, job, path, x, precision):
    import patta as tta
    from patta.arrays.compat import paddle

    paddle.set_grad_enabled(False)
    x = paddle.to_tensor(x)
    if library in ("PaTTA", "PaddleSeg"):
        layer = paddle.jit.load(path)
        layer.eval()

        def listing(image):
            return [layer(image)]

    if library == "PaTTA":
        old = rivals.old_patta()
        is_label = job in ("crops", "early")
        return familiar(old, old.base.Merger, job, layer if is_label else listing, x)
    if library == "PaddleSeg":
        infer = rivals.paddleseg_infer()
        if job == "tiles":
            return lambda: infer.slide_inference(listing, x, [TILE] * 2, [TILE - OVERLAP] * 2)
        return lambda: infer.aug_inference(listing, x, [], SCALES, flip_horizontal=True)[1]
    model = (
        tta.load_model(path, "jit")
        if library == "jit"
        else tta.load_model(path, precision=precision)
    )
    if job == "tiles":
        run = lambda: tta.Tiled(model, TILE, OVERLAP)(x)  # noqa: E731
    elif job == "early":
        early = tta.ClassificationTTAWrapper(
            model, tta.aliases.ten_crop_transform(224, 224), early_exit=True
        )
        run = lambda: paddle.concat([early(part) for part in x.split(max(len(x) // 8, 1))])  # noqa: E731
    else:
        run = familiar(tta, tta.base.Merger, job, model, x)
    return passes_of(model, run) if library == "passes" else run


def with_flips(library, job, path, x):
    """Four flips on one of `architectures`. `path` is the folder that holds both of its formats."""
    if library == "OpenVINO":
        from benchmarks import by_hand

        return getattr(by_hand, job)(f"{path}/pdmodel/model", x)
    import patta as tta
    from benchmarks import architectures

    if library == "accelerate":
        model = tta.accelerate(architectures.build(Path(path).name))
    elif library == "bf16":
        model = tta.load_model(f"{path}/json", precision="bf16")
    else:
        model = tta.load_model(f"{path}/{library}")
    flips = tta.aliases.flip_transform()
    if job == "detector":
        wrapper, ones = tta.DetectionTTAWrapper(model, flips, "nms"), np.ones((1, 2), "float32")
        return lambda: wrapper(x, scale_factor=ones)[0][:1, 1:2]
    kind = tta.ClassificationTTAWrapper if job == "classifier" else tta.SegmentationTTAWrapper
    return partial(kind(model, flips), x)


def settle(run):
    """Reach the steady state, in which each shape has a compiled copy of its own."""
    from patta.models.backends import background

    for _ in range(SETTLING_RUNS):
        run()
        background.wait()


def passes_of(model, run):
    """The model's calls alone, which no TTA on this runtime can beat."""
    inputs = []
    hook = model.register_forward_pre_hook(
        lambda _, given: inputs.append(np.ascontiguousarray(given[0]))
    )
    result = run()
    hook.remove()

    def replay():
        for x in inputs:
            model(x)
        return result

    return replay


def main(library, job, path, images, count, precision, folder):
    folder = Path(folder)
    x = np.array(np.load(folder / f"{images}.npy", mmap_mode="r")[: int(count)])
    if job in ("classifier", "segmenter", "detector"):
        run = with_flips(library, job, path, x)
    elif library == "ttach":
        run = with_ttach(job, path, x, folder)
    else:
        run = with_paddle(library, job, path, x, precision)
    if library not in ("ttach", "OpenVINO", "PaTTA", "PaddleSeg", "jit"):
        settle(run)
    np.save(folder / f"{library}.npy", np.asarray(run()))
    print("ready", flush=True)
    for _ in sys.stdin:
        # The first run after a pause is slow, which would count against short jobs only.
        marks = [time.perf_counter()]
        while marks[-1] - marks[0] < TURN:
            run()
            marks.append(time.perf_counter())
        seconds = float(np.median(np.diff(marks))) / len(x)
        print("result", json.dumps([seconds, peak_mb()]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
