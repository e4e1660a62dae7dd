"""The softmax over each row's entries, from the segment reductions."""

from torch import Tensor

from ..pattern import Pattern
from .maximum import write_maxima
from .segments import get_segments
from .spmm import sum_entries


def compute_edge_softmax(pattern: Pattern, scores: Tensor) -> Tensor:
    scores, rows = scores.contiguous(), pattern.get_entry_rows(scores.device)
    maxima = scores.new_empty(pattern.row_count, scores.shape[1])
    write_maxima(get_segments(pattern, scores.device), None, scores, maxima, None)
    exponentials = (scores - maxima[rows]).exp_()
    return exponentials.div_(_sum_rows(pattern, exponentials)[rows])


def compute_edge_softmax_backward(pattern: Pattern, attention: Tensor, grad: Tensor) -> Tensor:
    products = (attention * grad).contiguous()
    means = _sum_rows(pattern, products)[pattern.get_entry_rows(grad.device)]
    return products.addcmul_(attention, means, value=-1)


def _sum_rows(pattern: Pattern, values: Tensor) -> Tensor:
    sums = values.new_empty(pattern.row_count, values.shape[1])
    sum_entries(get_segments(pattern, values.device), values, sums)
    return sums
