"""A case's numbers as each toolkit writes them beside a model.

Each function takes the keywords that its toolkit can spell out of `given`, and returns the config.
The keywords that are left are then passed beside that config.
"""

import numpy as np


def config_of(toolkit, given, own_sizing):
    """With `own_sizing`, the config also has a step that no keyword can spell."""
    task = given.pop("task")
    if toolkit == "paddlex":
        config = _BY_TASK[task](task, given, own_sizing)
        return {"Global": {"model_name": "Small"}, **config}
    return _BY_TOOLKIT[toolkit](task, given, own_sizing)


def _normalize(given):
    return {key: np.resize(given.pop(key), 3).tolist() for key in ("mean", "std")}


def _size(given, key):
    """Tiles set a config's sizes aside, so beside them a size stays a keyword."""
    return None if "tile" in given else given.pop(key, None)


def _deploy_steps(given, own_step):
    steps = [own_step] if own_step else []
    if size := _size(given, "resize"):
        steps.append({"type": "Resize", "target_size": list(size[::-1])})
    if side := _size(given, "resize_short"):
        steps.append({"type": "ResizeByShort", "short_size": side})
    return [*steps, {"type": "Normalize", **_normalize(given)}]


def _paddleseg(task, given, own_sizing):
    padding = {"type": "Padding", "target_size": [48, 52]}
    steps = _deploy_steps(given, padding if own_sizing else None)
    for step in steps:
        if step["type"] == "Resize":  # PaddleX has other defaults.
            step.update(keep_ratio=False, size_divisor=None)
    return {"Deploy": {"transforms": steps}}


def _matting(task, given, own_sizing):
    load = {"type": "LoadImages", "to_rgb": not given.pop("bgr", False)}
    multiple = {"type": "ResizeToIntMult", "mult_int": 8}
    return {
        "Deploy": {"transforms": [load, *_deploy_steps(given, multiple if own_sizing else None)]}
    }


def _paddleclas(task, given, own_sizing):
    steps = [{"DecodeImage": {"to_rgb": not given.pop("bgr", False)}}]
    if own_sizing:
        steps.append({"ResizeImage": {"size": 32, "backend": "pil", "interpolation": "bicubic"}})
    if size := given.pop("resize", None):
        steps.append({"ResizeImage": {"size": list(size[::-1])}})
    if side := given.pop("resize_short", None):
        steps.append({"ResizeImage": {"resize_short": side}})
    if size := given.pop("crop", None):
        steps.append({"CropImage": {"size": list(size[::-1])}})
    steps += [{"NormalizeImage": {"scale": "1.0/255.0", **_normalize(given)}}, {"ToCHWImage": None}]

    name, ending = "ScoreOutput" if task == "score" else "Topk", {}
    if given.pop("multi_label", False):
        name, ending = "MultiLabelThreshOutput", {"threshold": given.pop("threshold", 0.5)}
    if "class_names" in given:
        ending["label_list"] = given.pop("class_names")
    return {"PreProcess": {"transform_ops": steps}, "PostProcess": {name: ending}}


def _paddledetection(task, given, own_sizing):
    steps = []
    if own_sizing and task == "pose":
        steps.append({"type": "TopDownEvalAffine", "trainsize": [24, 32]})
    elif own_sizing:
        steps.append({"type": "Resize", "target_size": [30, 40], "keep_ratio": True, "interp": 2})
        steps.append({"type": "Pad", "size": [40, 40]})
    if size := _size(given, "resize"):
        steps.append(
            {"type": "Resize", "target_size": list(size), "keep_ratio": False, "interp": 1}
        )
    steps += [
        {"type": "NormalizeImage", "is_scale": True, **_normalize(given)},
        {"type": "Permute"},
    ]
    if "pad_to_multiple" in given:
        steps.append({"type": "PadStride", "stride": given.pop("pad_to_multiple")})
    return {
        "arch": "HRNet" if task == "pose" else "YOLO",
        "metric": "RBOX" if task == "rotated" else "COCO",
        "mask": task == "instances",
        "label_list": given.pop("class_names", []),
        "Preprocess": steps,
    }


def _paddleocr(task, given, own_sizing):
    steps = [{"DecodeImage": {"img_mode": "BGR" if given.pop("bgr", False) else "RGB"}}]
    if own_sizing:
        steps.append({"DetResizeForTest": {"limit_side_len": 64, "limit_type": "max"}})
    if size := _size(given, "resize"):
        steps.append({"DetResizeForTest": {"image_shape": list(size)}})
    steps += [{"NormalizeImage": {"scale": "1./255.", **_normalize(given)}}, {"ToCHWImage": None}]
    del given["pad_to_multiple"], given["class_names"]  # Every such config implies them.
    ending = {"name": "DBPostProcess", "thresh": given.pop("threshold")}
    return {"PreProcess": {"transform_ops": steps}, "PostProcess": ending}


_BY_TOOLKIT = {
    "paddleseg": _paddleseg,
    "matting": _matting,
    "paddleclas": _paddleclas,
    "paddledetection": _paddledetection,
    "paddleocr": _paddleocr,
}
_BY_TASK = {"segment": _paddleseg, "classify": _paddleclas, "detect": _paddledetection}
