"""Compares VGG16 pool5 extraction with unmodified torchvision, by frames per second and cosine similarity.

    python benchmarks/dataset/features.py [--device cuda] [--precision float32] [VIDEO...]

Both implementations read pixels from host memory, write features to it, and use every core.
Needs neither Beam nor PyAV.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from safetensors import safe_open
from torchvision.models import vgg
from torchvision.transforms.functional import normalize

from rensou.storage.io.cpu import get_cpu_count
from rensou.transforms.features.devices import choose_devices
from rensou.transforms.features.extractor import FeatureExtractor
from rensou.transforms.features.weights import locate_weights


def create_synthetic_images():
    """Return worst cases for low-precision arithmetic: uniform, dark and low-contrast images, sharp edges and noise."""
    rng = np.random.default_rng(0)
    black, white, sky = (np.full((224, 224, 3), colour, np.uint8) for colour in (0, 255, (90, 160, 230)))
    title = cv2.putText(black.copy(), "NEWS", (20, 120), cv2.FONT_HERSHEY_SIMPLEX, 2, (255, 255, 255), 3)
    sun = cv2.circle(sky, (100, 90), 40, (255, 220, 0), -1)
    clouds = cv2.resize(rng.integers(0, 256, (14, 14, 3), np.uint8), (224, 224), interpolation=cv2.INTER_CUBIC)
    checkerboard = (np.indices((224, 224, 3))[:2].sum(0) % 2 * 255).astype(np.uint8)
    return np.stack(
        [black, white, title, sun, clouds, clouds // 16, checkerboard, rng.integers(0, 256, sun.shape, np.uint8)]
    )


def read_video_frames(videos, frames_per_video):
    """Return up to `frames_per_video` frames from the start of each video, at intervals of 2 s."""
    images = []
    for video in videos:
        capture = cv2.VideoCapture(str(video))
        for index in range(frames_per_video):
            capture.set(cv2.CAP_PROP_POS_MSEC, index * 2000)
            is_read, image = capture.read()
            if is_read:
                images.append(cv2.resize(image, (224, 224), interpolation=cv2.INTER_AREA)[..., ::-1])
    return np.array(images, np.uint8).reshape(-1, 224, 224, 3)


class TorchvisionReference:
    def __init__(self, weights_file, device):
        self.device = device
        self.model = vgg.make_layers(vgg.cfgs["D"]).eval().to(device)
        with safe_open(weights_file, "pt") as tensors:
            self.model.load_state_dict({key: tensors.get_tensor(f"features.{key}") for key in self.model.state_dict()})

    @torch.inference_mode()
    def __call__(self, pixels):
        inputs = torch.from_numpy(pixels).to(self.device).permute(0, 3, 1, 2).contiguous() / 255
        return self.model(normalize(inputs, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])).flatten(1).cpu().numpy()


def compute_cosine_similarities(left, right):
    left, right = left.astype(np.float64), right.astype(np.float64)
    return (left * right).sum(1) / np.linalg.norm(left, axis=1) / np.linalg.norm(right, axis=1)


def measure_frame_rate(network, batch, thread_count, seconds):
    def run_batches(seconds):
        frame_count, start = 0, time.perf_counter()
        while not frame_count or time.perf_counter() - start < seconds:
            frame_count += len(network(batch))
        return frame_count

    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(run_batches, [0] * thread_count))  # warm-up
        start = time.perf_counter()
        return sum(pool.map(run_batches, [seconds] * thread_count)) / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "videos", nargs="*", help="videos whose frames are compared in addition to the synthetic images"
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", help="the device's fastest by default")
    parser.add_argument("--weights", help="a safetensors file, for machines without access to the hub")
    parser.add_argument("--seconds", type=float, default=5, help="measurement duration for each implementation")
    parser.add_argument("--threads", type=int, default=get_cpu_count())
    options = parser.parse_args()
    device, weights = choose_devices(options.device)[0], locate_weights(options.weights)
    torch.set_num_threads(options.threads)
    extractor, reference = FeatureExtractor(weights, device, options.precision), TorchvisionReference(weights, device)
    images = np.concatenate([create_synthetic_images(), read_video_frames(options.videos, frames_per_video=8)])

    def create_batch(size):
        return np.resize(images, (size, 224, 224, 3))

    on_cpu = device == "cpu"
    extractor_rate = measure_frame_rate(
        extractor, create_batch(extractor.batch_size), options.threads if on_cpu else 1, options.seconds
    )
    reference_rate = measure_frame_rate(reference, create_batch(8 if on_cpu else 128), 1, options.seconds)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # full float32 precision
        similarities = compute_cosine_similarities(extractor(images), reference(images))
    print(f"{options.threads} threads" if on_cpu else torch.cuda.get_device_name(device))
    print(f"torchvision, float32: {reference_rate:8.1f} frames/s")
    speedup = extractor_rate / reference_rate
    print(f"Rensou, {extractor.precision + ':':13} {extractor_rate:8.1f} frames/s, {speedup:.1f} times as fast")
    print(f"cosine on {len(images)} images: minimum {similarities.min():.6f}, mean {similarities.mean():.6f}")


if __name__ == "__main__":
    main()
