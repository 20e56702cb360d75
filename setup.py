import runpy
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = runpy.run_path(str(HERE / "patta/support/version.py"))["__version__"]

PADDLE = ">=2.6.2,!=3.0.*"  # 3.0 gives wrong gradients, and cannot run a .pdmodel.
OPENCV = "opencv-python-headless>=4.6"
# Where OpenVINO has no wheel, models run on Paddle Inference.
OPENVINO = (
    "openvino>=2026.5; python_version >= '3.11'"
    " and (sys_platform != 'darwin' or platform_machine == 'arm64')"
)

setup(
    name="patta",
    version=VERSION,
    description="Test-time augmentation for PaddlePaddle",
    long_description=(HERE / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    packages=find_packages(include=["patta", "patta.*"]),
    package_data={"patta": ["py.typed"], "patta.analysis.report": ["*.html"]},
    python_requires=">=3.9",
    install_requires=[
        "numpy>=1.21",
        "platformdirs>=2",
        "shapely>=2",
        # Reports and policy files
        "jinja2",
        "matplotlib>=3.7",
        "pycocotools",
        "pydantic>=2",
        "rich",
        "scikit-image>=0.19",
        "scipy",
        # The command
        "filelock",
        "pillow>=10.3",
        "pyyaml",
        "typer>=0.23",
    ],
    entry_points={"console_scripts": ["patta = patta.cli.app:main"]},
    extras_require={
        # Paddle imports setuptools without declaring it. OpenCV is here, not above, as the Paddle
        # toolkits install other builds of it, which this one would overwrite.
        "cpu": [f"paddlepaddle{PADDLE}", "setuptools", OPENCV, OPENVINO],
        "gpu": [f"paddlepaddle-gpu{PADDLE}", "setuptools", OPENCV],
        "geo": ["affine", "rasterio>=1.4"],
        "test": [
            "nibabel",
            "rasterio>=1.4",
            "pytest",
            "pytest-xdist",
            "hypothesis",
            "albumentations",
            "ensemble-boxes",
            "scikit-learn",
            "tifffile",
        ],
        "examples": ["huggingface-hub", "nibabel", "safetensors"],
    },
)
