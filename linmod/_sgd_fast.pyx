"""One epoch loop for stochastic gradient descent, the perceptron and passive-aggressive learning.

An output's coefficients are scale * weights, so L2 shrinkage is one multiplication. The sum of its iterates, for
averaging, is lag * weights - debts (Xu, 2011). So a sparse row touches only its own columns.
"""

from cpython.buffer cimport PyBUF_FORMAT, PyBUF_STRIDED_RO, PyBuffer_Release, PyObject_GetBuffer
from cython cimport final
from libc.math cimport INFINITY, copysign, fabs, isfinite, pow, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from linmod._matrix cimport Matrix
from linmod._primitives.interrupt cimport spend
from linmod._primitives.lines cimport Line, Lines, line_axpy, line_dot, line_of, line_squares, prefetch_line, stored
from linmod._primitives.losses cimport (
    Local, hinge, huber, insensitive, logistic, modified_huber, squared, squared_hinge,
)
from linmod._primitives.penalty cimport clip, sign
from linmod._primitives.random cimport shuffle
from linmod._primitives.vectors cimport axpy, dot

import numpy as np

LOSSES = (
    "hinge", "perceptron", "log_loss", "modified_huber", "squared_hinge", "squared_error", "huber",
    "epsilon_insensitive", "squared_epsilon_insensitive",
)
SCHEDULES = "constant", "adaptive", "optimal", "invscaling", "pa1", "pa2"
L1_UPDATES = "cumulative", "truncated", "subgradient"
cdef object NDARRAY = np.ndarray

cdef enum:
    HINGE, PERCEPTRON, LOG_LOSS, MODIFIED_HUBER, SQUARED_HINGE, SQUARED_ERROR, HUBER, INSENSITIVE, SQUARED_INSENSITIVE
cdef enum:
    CONSTANT, ADAPTIVE, OPTIMAL, INVSCALING, PA1, PA2
cdef enum:
    CUMULATIVE, TRUNCATED, SUBGRADIENT


cdef struct Output:  # a row of the model's `outputs`
    double scale, lag, bias, bias_sum, averaged, t
    double pace  # multiplies the learning rate; 0 once the output has stopped
    double label, positive_weight, loss, l1_owed, l2_owed


@final
cdef class Trainer:
    """Updates a state's `weights`, `debts` (both features x outputs) and `outputs` in place.

    For dense rows each output's column must be contiguous, and for sparse rows each feature's row. `terms`, if
    given, has each feature's L1 factor, L2 factor, lower bound and upper bound.
    """
    cdef int loss, schedule, l1_update
    cdef double epsilon, eta0, power, alpha, l1, l2, threshold, average, damping, bias_pace, unchecked
    cdef bint cautious, one_class, classifies, general
    cdef Py_ssize_t batch, period, p, k, by_feature, by_output
    cdef object arrays
    cdef double* weights
    cdef double* debts
    cdef double* paid      # like `weights`: how much of the L1 penalty each has had
    cdef double* decayed   # likewise for a per-feature L2 penalty
    cdef double* steps     # batch x outputs
    cdef double* backup
    cdef const double* terms
    cdef Output* outputs

    def __init__(self, rule, state, const double[:, ::1] terms):
        cdef double[:, :] weights = state.weights, debts = state.debts
        cdef double[:, ::1] outputs = state.outputs
        self.loss, self.schedule = LOSSES.index(rule.loss), SCHEDULES.index(rule.schedule)
        self.l1_update, self.period, self.threshold = L1_UPDATES.index(rule.l1_update), rule.period, rule.threshold
        self.epsilon, self.eta0, self.power, self.alpha = rule.epsilon, rule.eta0, rule.power_t, rule.alpha
        self.l1, self.l2, self.average, self.damping = rule.l1, rule.l2, rule.average, rule.damping
        self.one_class, self.classifies = rule.one_class, rule.classifies
        self.batch, self.p, self.k = rule.batch_size, weights.shape[0], weights.shape[1]
        self.bias_pace = rule.bias_pace * rule.intercept
        self.cautious = rule.cautious
        self.general = terms is not None
        self.by_feature = weights.strides[0] // 8 if self.k > 1 and self.p > 1 else 1 if self.k == 1 else self.k
        self.by_output = 1 if self.by_feature > 1 else self.p
        cdef Py_ssize_t size = self.p * self.k
        cdef double[::1] lazy = np.zeros(2 * size if self.l1 or self.general else 1)
        cdef double[::1] scratch = np.empty((self.batch + 12) * self.k + (2 * size if size <= 65536 else 0) + 16)
        self.arrays = weights, debts, outputs, terms, lazy, scratch
        self.weights, self.debts = &weights[0, 0], NULL if debts is None else &debts[0, 0]
        self.outputs, self.terms = <Output*> &outputs[0, 0], &terms[0, 0] if self.general else NULL
        self.paid, self.decayed = &lazy[0], &lazy[0] + size
        self.steps, self.backup = &scratch[8], &scratch[8] + self.batch * self.k

    def train(self, examples, Py_ssize_t[::1] order, epochs, validate, advance):
        """Learn from the rows in `order`, which is shuffled in place. Return the number of epochs.

        For a classifier, y is compared with each output's label. `validate`, if given, returns each output's score,
        to be maximised in place of the training objective. `advance`, if given, hears of each epoch.
        """
        cdef Matrix X = examples.X
        cdef const double[::1] y = examples.y, weights = examples.weights, scores = None
        cdef const double* w = NULL if weights is None else &weights[0]
        cdef double[:, ::1] records = np.zeros((self.k, 3))  # the first loss, the best value, and the epochs since
        cdef Py_ssize_t i, c, n_iter, n = order.shape[0], patience = epochs.patience
        cdef bint shuffling = epochs.seed is not None, stopping = epochs.tol is not None, going
        cdef bint may_explode = self.batch > 1 and self.loss in (SQUARED_HINGE, SQUARED_ERROR, SQUARED_INSENSITIVE)
        cdef uint64_t seed = epochs.seed or 0
        cdef double value, tol = epochs.tol or 0, total = 0 if w else n
        cdef Output* output
        for i in range(n if w else 0):
            total += w[order[i]]
        for n_iter in range(1, epochs.most + 1):
            with nogil:
                for c in range(self.k):
                    self.outputs[c].loss = 0
                if shuffling:
                    shuffle(n, &order[0], &seed)
                self.learn(&X.lines, &y[0], w, &order[0], n)
                self.settle(X.sparse)
            for c in range(self.k):
                output = self.outputs + c
                if n_iter == 1:
                    records[c, 0], records[c, 1] = output.loss, INFINITY
                if not isfinite(output.loss + output.bias) or (may_explode and output.loss > 1e4 * records[c, 0]):
                    raise FloatingPointError(n_iter)
            if advance:
                advance(1)
            if not stopping:
                continue
            scores, going = validate and validate(), False
            for c in range(self.k):
                output = self.outputs + c
                value = -scores[c] if validate else output.loss / (total or 1) + self.penalty(c)
                records[c, 2] = records[c, 2] + 1 if value > records[c, 1] - tol else 0
                records[c, 1] = min(records[c, 1], value)
                if records[c, 2] >= patience:
                    records[c, 2] = 0
                    output.pace *= 0.2 if self.schedule == ADAPTIVE and self.eta0 * output.pace > 1e-6 else 0
                going |= output.pace != 0
            if not going:
                break
        return n_iter

    cpdef double penalty(self, Py_ssize_t c):
        """That of an output's latest iterate."""
        cdef Py_ssize_t j
        cdef const double* w = self.weights + c * self.by_output
        cdef double size, scale = self.outputs[c].scale, total = self.one_class * self.l2 * self.outputs[c].bias
        if not self.l1 and not self.general and self.by_feature == 1:
            return total + (0.5 * self.l2 * scale * scale * dot(self.p, w, w) if self.l2 else 0)
        for j in range(self.p if self.l1 or self.l2 else 0):
            size = fabs(w[j * self.by_feature] * scale)
            total += self.l1 * size * (self.terms[j] if self.general else 1)
            total += 0.5 * self.l2 * size * size * (self.terms[self.p + j] if self.general else 1)
        return total

    def learn_row(self, X, double y):
        """Learn from one float64 row, holding the GIL. If that cannot be done, change nothing and return False."""
        cdef Py_buffer view
        cdef Py_ssize_t c, first = 0, size = self.p * self.k * sizeof(double)
        cdef Lines row
        if type(X) is not NDARRAY or not isfinite(y) or self.by_feature != 1 or size > 65536 * 8:
            return False
        try:
            PyObject_GetBuffer(X, &view, PyBUF_STRIDED_RO | PyBUF_FORMAT)
        except ValueError:
            return False
        memset(&row, 0, sizeof(row))
        row.count, row.length, row.values, row.single = 1, self.p, <const char*> view.buf, view.format[0] == c"f"
        cdef bint sound = view.ndim == 2 and view.shape[0] == 1 and view.shape[1] == self.p
        sound = sound and view.format[0] in b"df" and not view.format[1] and view.strides[1] == view.itemsize
        PyBuffer_Release(&view)
        if not sound or not line_squares(line_of(&row, 0)) < INFINITY:
            return False
        cdef char* saved = <char*> self.backup
        memcpy(saved, self.weights, size)
        memcpy(saved + size, self.outputs, self.k * sizeof(Output))
        if self.debts:
            memcpy(saved + size + self.k * sizeof(Output), self.debts, size)
        if self.l1 or self.general:  # each call starts the L1 account anew
            memset(self.paid, 0, 2 * size)
        for c in range(self.k):
            self.outputs[c].loss = self.outputs[c].l1_owed = self.outputs[c].l2_owed = 0
        self.unchecked = 0
        self.learn(&row, &y, NULL, &first, 1)
        cdef const double* scalars = &self.outputs.scale
        if dot(self.p * self.k, self.weights, self.weights) + dot(12 * self.k, scalars, scalars) < INFINITY:
            return True
        memcpy(self.weights, saved, size)
        memcpy(self.outputs, saved + size, self.k * sizeof(Output))
        if self.debts:
            memcpy(self.debts, saved + size + self.k * sizeof(Output), size)
        return False

    cdef int learn(
        self, const Lines* X, const double* y, const double* weights, const Py_ssize_t* order, Py_ssize_t n
    ) except -1 nogil:
        cdef Py_ssize_t i, c, count, first = 0
        cdef double rate, t = self.outputs.t
        cdef Line x
        while first < n:
            count, rate = min(self.batch, n - first), self.rate(t)
            for i in range(first, first + count):
                if i + 12 < n:
                    prefetch_line(X, order[i + 6], order[i + 12], y, weights)
                x = line_of(X, order[i])
                if x.indices and self.general:
                    self.penalise(x, False)
                self.choose_steps(x, y[order[i]], weights[order[i]] if weights else 1, rate / count, i - first)
                spend(&self.unchecked, (x.size + 32) * self.k * 4)
            self.shrink(rate, t)
            for i in range(count):
                self.take_steps(line_of(X, order[first + i]), self.steps + i * self.k)
            for i in range((count if X.starts else 1) if self.l1 or self.general else 0):
                self.penalise(line_of(X, order[first + i]), True)
            for c in range(self.k if 0 < self.average <= t else 0):
                if self.outputs[c].pace:
                    self.outputs[c].lag += self.outputs[c].scale
                    self.outputs[c].bias_sum += self.outputs[c].bias
                    self.outputs[c].averaged += 1
            first, t = first + count, t + 1
        for c in range(self.k):
            self.outputs[c].t = t
        return 0

    cdef inline double rate(self, double t) noexcept nogil:
        if self.schedule == OPTIMAL:  # Bottou's start, which makes the first rate alpha^(-1/4)
            return self.damping / (sqrt(sqrt(self.alpha)) + self.alpha * (t - 1))
        if self.schedule != INVSCALING:
            return self.damping * self.eta0
        return self.damping * self.eta0 / (sqrt(sqrt(t)) if self.power == 0.25 else pow(t, self.power))

    cdef inline Local local(self, double y, double z) noexcept nogil:
        cdef Local row
        if self.loss <= PERCEPTRON:
            return hinge(y, z, self.loss == HINGE)
        if self.loss == LOG_LOSS:
            row = logistic(y > 0, z)
            return Local(row.value, row.slope, 0)
        if self.loss == MODIFIED_HUBER:
            return modified_huber(y, z)
        if self.loss == SQUARED_HINGE:
            return squared_hinge(y, z)
        if self.loss == SQUARED_ERROR:
            return squared(y, z)
        if self.loss == HUBER:
            return huber(y, z, self.epsilon)
        return insensitive(y, z, self.epsilon, self.loss == SQUARED_INSENSITIVE)

    cdef inline void choose_steps(self, Line x, double y, double weight, double rate, Py_ssize_t slot) noexcept nogil:
        """For each output, the multiple of x to add to its coefficients."""
        cdef double* steps = self.steps + slot * self.k
        cdef Py_ssize_t i, c
        cdef double target, share, length, stiffness, squares = -1
        cdef Output* output
        cdef Local row
        if x.indices and self.k > 1:
            memset(steps, 0, self.k * sizeof(double))
            for i in range(x.size):
                axpy(self.k, stored(x, i), self.weights + x.indices[i] * self.k, steps)
        for c in range(self.k):
            output = self.outputs + c
            if not output.pace:
                steps[c] = 0
                continue
            if not x.indices or self.k == 1:
                steps[c] = line_dot(x, self.weights + c * self.p)
            target = (1 if y == output.label else -1) if self.classifies else y
            share = weight * output.positive_weight if target > 0 else weight
            row = self.local(target, steps[c] * output.scale + output.bias)
            output.loss += weight * row.value + 0 * steps[c]  # so that a NaN in x shows, whatever the loss
            length = rate * output.pace * share
            if row.slope and (row.curvature or self.schedule >= PA1):
                squares = line_squares(x) if squares < 0 else squares
                if self.schedule == PA1:
                    length = share * min(self.eta0, row.value / squares) if squares else 0
                elif self.schedule == PA2:
                    length = share * row.value / (squares + 0.5 / self.eta0)
                else:
                    stiffness = row.curvature * (squares + self.bias_pace) * (self.batch if self.cautious else 1)
                    if length * stiffness > 2:  # it would raise this row's loss
                        length = 1 / stiffness
            steps[c] = -length * row.slope

    cdef inline void shrink(self, double rate, double t) noexcept nogil:
        cdef Py_ssize_t c, i, j
        cdef double l1 = rate * self.l1
        cdef Output* output
        if self.l1_update == TRUNCATED:
            l1 *= self.period if <Py_ssize_t> t % self.period == 0 else 0
        for c in range(self.k if self.l1 or self.l2 else 0):
            output = self.outputs + c
            output.l1_owed += l1 * output.pace
            if self.one_class:
                output.bias -= rate * output.pace * self.l2 * self.bias_pace
            if self.general:
                output.l2_owed += rate * output.pace * self.l2
                continue
            output.scale *= max(1 - rate * output.pace * self.l2, 0)
            if output.scale < (1e-4 if self.debts else 1e-20):  # fold the scale in before it costs digits
                for j in range(self.p):
                    i = j * self.by_feature + c * self.by_output
                    if self.debts:
                        self.debts[i] -= output.lag * self.weights[i]
                    self.weights[i] *= output.scale
                output.scale, output.lag = 1, 0

    cdef inline void take_steps(self, Line x, const double* steps) noexcept nogil:
        cdef Py_ssize_t c, i, place
        cdef double step
        for c in range(self.k):
            if not steps[c]:
                continue
            self.outputs[c].bias += steps[c] * self.bias_pace
            step = steps[c] / self.outputs[c].scale
            if not x.indices or self.k == 1:
                line_axpy(x, step, NULL, self.weights + c * self.p)
                if self.debts:
                    line_axpy(x, step * self.outputs[c].lag, NULL, self.debts + c * self.p)
                continue
            for i in range(x.size):
                place = x.indices[i] * self.k + c
                self.weights[place] += step * stored(x, i)
                if self.debts:
                    self.debts[place] += step * self.outputs[c].lag * stored(x, i)

    cdef inline void penalise(self, Line x, bint current) noexcept nogil:
        """Give the row's columns the penalty that they are owed. `current` says that a step has just been taken."""
        cdef Py_ssize_t c, i, stride
        cdef double owed, scale, inverse
        cdef double* weights
        cdef double* paid
        for c in range(self.k):
            if not self.outputs[c].pace:
                continue
            if self.general and not (self.l1 or self.debts or x.indices):
                self.decay(c)
                continue
            if self.general or self.debts:
                for i in range(x.size):
                    self.penalise_one(x.indices[i] if x.indices else i, c, current)
                continue
            # The same for the common case, in loops with no branch.
            weights, paid = self.weights + c * self.by_output, self.paid + c * self.by_output
            owed, scale = self.outputs[c].l1_owed, self.outputs[c].scale
            inverse, stride = 1 / scale, self.by_feature
            if x.indices:
                for i in range(x.size):
                    pay(weights + x.indices[i] * stride, paid + x.indices[i] * stride, owed, scale, inverse)
            else:
                for i in range(x.size):
                    pay(weights + i, paid + i, owed, scale, inverse)

    cdef inline void decay(self, Py_ssize_t c) noexcept nogil:
        """`penalise_one` on all features of a dense model that has no L1 term, in a loop that vectorises."""
        cdef Py_ssize_t j, p = self.p
        cdef double* weights = self.weights + c * p
        cdef const double* terms = self.terms
        cdef double due, scale = self.outputs[c].scale, inverse = 1 / scale, owed = self.outputs[c].l2_owed
        self.outputs[c].l2_owed = 0
        for j in range(p):
            due = owed * terms[p + j]
            due = 1 - due if due < 0.5 else 0.25 / due
            weights[j] = clip(weights[j] * scale * due, terms[2 * p + j], terms[3 * p + j]) * inverse

    cdef inline void penalise_one(self, Py_ssize_t j, Py_ssize_t c, bint current) noexcept nogil:
        cdef Py_ssize_t i = j * self.by_feature + c * self.by_output
        cdef Output* output = self.outputs + c
        cdef double due, owed = output.l1_owed, after, before = self.weights[i] * output.scale
        if self.general:
            due = (output.l2_owed - self.decayed[i]) * self.terms[self.p + j]
            before *= 1 - due if due < 0.5 else 0.25 / due
            owed, self.decayed[i] = owed * self.terms[j], output.l2_owed
        if self.l1_update == CUMULATIVE:
            after = cumulative(before, owed, self.paid[i]) if current else before
            self.paid[i] += after - before
        else:
            due, self.paid[i] = owed - self.paid[i], owed
            if self.l1_update == SUBGRADIENT and current:
                after = before - due * sign(before)
            else:
                after = before if fabs(before) > self.threshold else before - clip(before, -due, due)
        if self.general:
            after = clip(after, self.terms[2 * self.p + j], self.terms[3 * self.p + j])
        after /= output.scale
        if self.debts:
            self.debts[i] += output.lag * (after - self.weights[i])
        self.weights[i] = after

    cdef void settle(self, bint sparse) noexcept nogil:
        cdef Py_ssize_t j, c
        for j in range(self.p if sparse and self.general else 0):
            for c in range(self.k):
                self.penalise_one(j, c, False)


cdef inline double cumulative(double w, double owed, double paid) noexcept nogil:
    """The cumulative L1 penalty of Tsuruoka, Tsujii and Ananiadou (2009)."""
    cdef double side = copysign(1, w), left = fabs(w) - owed - side * paid
    return side * (left + fabs(left)) / 2 * (w != 0)


cdef inline void pay(double* weight, double* paid, double owed, double scale, double inverse) noexcept nogil:
    cdef double before = weight[0] * scale, after = cumulative(before, owed, paid[0])
    weight[0] = after * inverse
    paid[0] += after - before


@final
cdef class Quick:
    """Calls `Trainer.learn_row` if y is a single target, and no reader holds the model's lock."""
    cdef Trainer trainer
    cdef object acquire, release
    cdef dict codes

    def __init__(self, Trainer trainer, lock, dict codes):
        self.trainer, self.acquire, self.release, self.codes = trainer, lock.acquire, lock.release, codes

    def learn(self, X, y):
        if (y.shape != (1,) if type(y) is NDARRAY else type(y) is not list or len(y) != 1):
            return False
        value = y.item() if type(y) is NDARRAY else y[0]
        if self.codes is not None:
            value = self.codes.get(value) if type(value) in (int, str, bool, float) else None
        if type(value) not in (float, int) or not self.acquire(False):
            return False
        try:
            return self.trainer.learn_row(X, value)
        finally:
            self.release()
