import runpy
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = runpy.run_path(str(HERE / "patta/support/version.py"))["__version__"]
    r'__version__ = "(.+)"', (HERE / "patta/support/version.py").read_text("utf-8")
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
        "opencv-python-headless>=4.6",
        "shapely>=2",
        # Reports and policy files
        "jinja2",
        "matplotlib>=3.7",
        "pycocotools",
        "pydantic>=2",
        "rich",
        "scipy",
        # The command
        "filelock",
        "pillow>=10.3",
        "pyyaml",
        "typer>=0.23",
    ],
    entry_points={"console_scripts": ["patta = patta.cli.app:main"]},
    extras_require={
        # Paddle imports setuptools without declaring it.
        "cpu": ["paddlepaddle>=2.6.2", "setuptools"],
        "gpu": ["paddlepaddle-gpu>=2.6.2", "setuptools"],
        "test": [
            "pytest",
            "hypothesis",
            "albumentations",
            "ensemble-boxes",
            "scikit-learn",
            "tifffile",
        ],
        "examples": ["huggingface-hub", "safetensors", "scikit-image"],
    },
)
