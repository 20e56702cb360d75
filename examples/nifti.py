"""Segment a NIfTI scan with all eight flips, and save the mask in the scan's own space."""

import nibabel as nib
import numpy as np
import paddle

import patta as tta

# Stand-ins for a scan and a trained model.
voxels = np.random.default_rng(0).normal(300, 100, (40, 48, 20)).astype("int16")
nib.save(nib.Nifti1Image(voxels, np.diag([0.8, 0.8, 2.5, 1])), "scan.nii.gz")
model = paddle.nn.Conv3D(1, 3, 3, padding=1)

scan = nib.load("scan.nii.gz")
volume = scan.get_fdata(dtype="float32").T  # NIfTI has x first, and a batch has it last.
volume = (volume - volume.mean()) / volume.std()

wrapper = tta.SegmentationTTAWrapper(tta.Tiled(model, (16, 32, 32)), tta.aliases.flip3d_transform())
mask = wrapper(volume[None, None]).numpy()[0].argmax(0).astype("uint8").T
nib.save(nib.Nifti1Image(mask, scan.affine), "mask.nii.gz")
print("mask:", nib.load("mask.nii.gz").shape, "with voxels of", scan.header.get_zooms())
