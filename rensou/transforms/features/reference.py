"""VGG16 pool5 by torch's plain float32 operators on the CPU. It shares no arithmetic with the optimised backends."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from rensou.transforms.features.vgg16 import MEAN, STD, ConvolutionLayer, Pixels


def compute_reference_pool5(layers: Sequence[ConvolutionLayer], pixels: Pixels) -> NDArray[np.float32]:
    feature_maps = torch.from_numpy((pixels - MEAN) / STD).permute(0, 3, 1, 2)
    for layer in layers:
        feature_maps = functional.conv2d(feature_maps, torch.tensor(layer.weight), torch.tensor(layer.bias), padding=1)
        feature_maps = functional.max_pool2d(feature_maps.relu(), 2) if layer.has_pooling else feature_maps.relu()
    return feature_maps.flatten(1).numpy()
