"""IBM Model 1 (Brown et al., 1993): the alignment probability is uniform over source positions."""

from rensou.training.smt.alignment.direction import AlignmentDirection, gather_pair_parameters
from rensou.training.smt.kernels import Float64Array, Int32Array, jit_kernel


def accumulate_ibm1_counts(direction: AlignmentDirection) -> None:
    """Run the E-step: add expected word pair counts to `direction.table`."""
    _accumulate_counts(direction, *direction.allocate_scratch_buffers())


@jit_kernel
def _accumulate_counts(direction: AlignmentDirection, rows: Int32Array, t: Float64Array) -> None:
    for pair_index in range(len(direction.counts)):
        target_length, position_count = gather_pair_parameters(direction, pair_index, rows, t)
        for j in range(target_length):
            total = 0.0
            for i in range(position_count):
                total += t[j, i]
            scale = direction.counts[pair_index] / total
            for i in range(position_count):
                direction.table[rows[j, i]].count += t[j, i] * scale
