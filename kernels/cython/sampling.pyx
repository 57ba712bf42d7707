"""Seeded shuffles, initial weights and stratified folds."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t


cdef inline uint64_t draw_bits(uint64_t* state) noexcept nogil:
    """SplitMix64."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t bits = state[0]
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)


cdef inline int64_t draw_integer(uint64_t* state, int64_t limit) noexcept nogil:
    return <int64_t>(<int64_t>(draw_bits(state) >> 12) / 4503599627370496.0 * limit)  # 2**52


def fill_uniform(float[:, :] weights, float bound, uint64_t seed):
    """Fill with numbers within ±bound, and return the seed that continues the stream."""
    cdef Py_ssize_t i, j, last = weights.shape[1] - 1
    cdef float unit = bound / 2147483648.0
    cdef uint64_t bits
    with nogil:
        for i in range(weights.shape[0]):
            for j in range(last // 2 + 1):
                bits = draw_bits(&seed)
                weights[i, min(2 * j + 1, last)] = <int32_t>(bits >> 32) * unit
                weights[i, 2 * j] = <int32_t>bits * unit
    return seed


def shuffle(int64_t[::1] order, uint64_t seed):
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(1, order.shape[0]):
            j = draw_integer(&seed, i + 1)
            order[i], order[j] = order[j], order[i]


cdef class Stratifier:
    """Iterative stratification (Sechidis, Tsoumakas and Vlahavas, 2011), with even fold sizes.

    An item is a row or a whole group. `by_item` and `by_label` are the CSR and CSC forms of the
    items × labels counts.
    """

    cdef const int64_t[::1] sizes, item_starts, label_starts
    cdef const int32_t[::1] item_labels, label_items
    cdef const float[::1] counts
    cdef int64_t[::1] folds_by_item, capacity, item_counts, unassigned_counts
    cdef int64_t[::1] rarest  # a tournament tree of the labels with unassigned items; its root is [1]
    cdef float[:, ::1] fold_counts  # labels + 1 × folds; the last row stays zero
    cdef Py_ssize_t n_unassigned, empty_folds
    cdef uint64_t seed

    def __init__(self, by_item, by_label, sizes, Py_ssize_t folds, uint64_t seed):
        self.item_starts, self.item_labels, self.counts = by_item
        self.label_starts, self.label_items, _ = by_label
        self.sizes, self.seed = sizes, seed
        self.n_unassigned, self.empty_folds = len(sizes), folds
        self.folds_by_item = np.full(len(sizes), -1, np.int64)
        self.capacity = (sizes.sum() + np.arange(folds, dtype=np.int64)[::-1]) // folds
        self.item_counts = np.zeros(folds, np.int64)
        self.unassigned_counts = np.append(np.diff(by_label[0]), 0)
        self.fold_counts = np.zeros((len(by_label[0]), folds), np.float32)
        self.rarest = np.tile(np.arange(len(by_label[0]), dtype=np.int64), 2)
        for node in range(len(by_label[0]) - 1, 0, -1):
            self.update_node(node)

    cdef inline bint update_node(self, Py_ssize_t node) noexcept nogil:
        """Give a node the rarer of its children's labels, or the lower. Returns whether it changed."""
        cdef int64_t a = self.rarest[2 * node], b = self.rarest[2 * node + 1], old = self.rarest[node]
        cdef uint64_t count_a = self.unassigned_counts[a] - 1  # a count of 0 becomes the maximum
        cdef uint64_t count_b = self.unassigned_counts[b] - 1
        self.rarest[node] = a if count_a < count_b or (count_a == count_b and a < b) else b
        return self.rarest[node] != old

    cdef void assign_item(self, Py_ssize_t item, Py_ssize_t label) noexcept nogil:
        """Into the fold with capacity that has the least of the label, and then the most capacity."""
        cdef Py_ssize_t fold, k, node, best = -1, ties = 0
        cdef double priority, max_priority = 0
        for fold in range(self.capacity.shape[0]):
            if self.n_unassigned <= self.empty_folds and self.item_counts[fold]:
                continue
            priority = -self.fold_counts[label, fold]
            if self.capacity[fold] < self.sizes[item]:
                priority = -1e300
            if best < 0 or priority > max_priority or (
                priority == max_priority and self.capacity[fold] > self.capacity[best]
            ):
                best, max_priority, ties = fold, priority, 1
            elif priority == max_priority and self.capacity[fold] == self.capacity[best]:
                ties += 1
                if draw_integer(&self.seed, ties) == 0:
                    best = fold
        self.folds_by_item[item] = best
        self.capacity[best] -= self.sizes[item]
        self.empty_folds -= self.item_counts[best] == 0
        self.item_counts[best] += 1
        self.n_unassigned -= 1
        for k in range(self.item_starts[item], self.item_starts[item + 1]):
            label = self.item_labels[k]
            self.fold_counts[label, best] += self.counts[k]
            self.unassigned_counts[label] -= 1
            node = (self.unassigned_counts.shape[0] + label) // 2
            while node and (self.update_node(node) or self.rarest[node] == label):
                node //= 2

    def assign_folds(self, Py_ssize_t n_large):
        """Each item's fold. The first `n_large` items are assigned first, by size alone."""
        cdef Py_ssize_t item, k, rarest, none = self.unassigned_counts.shape[0] - 1
        with nogil:
            for item in range(n_large):
                self.assign_item(item, none)
            while self.unassigned_counts[self.rarest[1]]:
                rarest = self.rarest[1]
                for k in range(self.label_starts[rarest], self.label_starts[rarest + 1]):
                    if self.folds_by_item[self.label_items[k]] < 0:
                        self.assign_item(self.label_items[k], rarest)
            for item in range(self.folds_by_item.shape[0]):
                if self.folds_by_item[item] < 0:
                    self.assign_item(item, none)
        return np.asarray(self.folds_by_item)
