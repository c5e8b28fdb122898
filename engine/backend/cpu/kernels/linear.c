/* Products with packed weights: the norm before them, and the bias, gate or residual after. */
#include "engine/backend/cpu/kernels/isa.h"

#include <stdlib.h>
#ifndef AHEAD1
#define AHEAD1 4096
#endif

void DT_KERNEL(prepare_row)(const dt_linear *linear, int32_t row, int32_t index, int32_t n_rows, float *strips)
{
    const int32_t n_in = linear->matrix->n_in;
    const float *in = linear->in + (size_t)(linear->in_rows ? linear->in_rows[row] : row) * (size_t)n_in;
    const float scale = linear->norm ? dt_norm_scale(in, n_in, linear->norm_epsilon) : 1;

    for (int32_t first = 0; first < n_in; first += DT_STRIP) {
        float *strip = strips + dt_strip_index(n_rows, index, first);
        int32_t count = DT_MIN(DT_STRIP, n_in - first);
        if (linear->norm) {
            for (int32_t at = 0; at < count; at++) {
                strip[at] = in[first + at] * scale * linear->norm[first + at];
            }
        } else {
            memcpy(strip, in + first, (size_t)count * sizeof *strip);
        }
        if (count % 2) {
            strip[count++] = 0;
        }
        if (DT_BF16_DOT && linear->matrix->dtype == DT_BF16) {
            uint16_t rounded[DT_STRIP];
            for (int32_t at = 0; at < count; at++) {
                rounded[at] = dt_float_to_bf16(strip[at]);
            }
            memcpy(strip, rounded, (size_t)count * sizeof *rounded);
        }
    }
}

DT_INLINE dt_floats silu(dt_floats x)
{
    dt_floats decay = dt_exp(-dt_max(x, -x));
    return x * dt_select(x < 0.0F, decay, dt_splat(1)) / (1.0F + decay);
}

static void write_panel(const dt_linear *linear, int32_t panel, int32_t first_row, int32_t n_rows, const float *sums)
{
    const dt_matrix *matrix = linear->matrix;
    const int32_t width = matrix->gated ? DT_HALF_PANEL : DT_PANEL;
    const int32_t first = panel * width;

    for (int32_t at = 0; at < width && first + at < matrix->n_out; at += DT_LANES) {
        const int32_t count = matrix->n_out - first - at;
        dt_floats bias = {0};
        dt_floats up_bias = {0};
        if (linear->bias) {
            bias = dt_load_some(linear->bias + first + at, count, 0);
            up_bias = matrix->gated ? dt_load_some(linear->bias + matrix->n_out + first + at, count, 0) : up_bias;
        }
        for (int32_t row = 0; row < n_rows; row++) {
            const float *sum = sums + (size_t)row * DT_PANEL + at;
            float *out = linear->out + (size_t)(first_row + row) * (size_t)matrix->n_out + first + at;
            dt_floats value = dt_load(sum) + bias;
            if (matrix->gated) {
                value = silu(value) * (dt_load(sum + DT_HALF_PANEL) + up_bias);
            } else if (linear->accumulate) {
                value += dt_load_some(out, count, 0);
            }
            if (count >= DT_LANES) {
                dt_store(out, value);
            } else {
                memcpy(out, &value, (size_t)count * sizeof *out);
            }
        }
    }
}

void DT_KERNEL(multiply)(const dt_linear *linear, const float *strips, int32_t first_row, int32_t n_rows,
                         int32_t first_panel, int32_t end_panel)
{
    const dt_matrix *matrix = linear->matrix;
    const int32_t step_inputs = matrix->dtype == DT_BF16 ? 2 : 1;
    _Alignas(64) float sums[DT_BLOCK_ROWS * DT_PANEL];
    dt_product product = {
        .format = matrix->dtype == DT_BF16 ? DT_CELLS_BF16_PAIRS : (dt_cell_format)matrix->dtype,
        .n_rows = n_rows,
        .step_bytes = DT_PANEL * (size_t)step_inputs * dt_dtype_bytes(matrix->dtype),
        .sums = sums,
        .sum_stride = DT_PANEL,
    };
    /* Several sweeps over a strip's weights leave time to fetch the whole next strip; one sweep needs only a
     * head start. */
    const size_t strip_bytes = (size_t)DT_STRIP * DT_PANEL * dt_dtype_bytes(matrix->dtype);
    const size_t ahead_bytes = n_rows <= 2 ? AHEAD1 : strip_bytes;

    for (int32_t panel = first_panel; panel < end_panel; panel++) {
        const char *cells = matrix->data + (size_t)panel * matrix->panel_bytes;
        for (int32_t first = 0; first < matrix->n_in; first += DT_STRIP) {
            product.n_steps = (DT_MIN(DT_STRIP, matrix->n_in - first) + step_inputs - 1) >> (step_inputs - 1);
            product.inputs = strips + dt_strip_index(n_rows, 0, first);
            product.cells[0] = cells;
            product.cells[1] = cells + product.step_bytes / 2;
            product.fresh = first == 0;
            product.ahead = cells + ahead_bytes;
            DT_KERNEL(product)(&product);
            cells += strip_bytes;
        }
        write_panel(linear, panel, first_row, n_rows, sums);
    }
}
