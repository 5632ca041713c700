"""VGG16 pool5 feature extraction. Importing this package imports neither torch nor numba."""

INPUT_SIZE = 224
POOL5_SIZE = 512 * 7 * 7
