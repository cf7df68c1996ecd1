#include "engine/ops/support/copy.h"

#include "engine/kernels/kernels.h"
#include "engine/kernels/movement.h"

/* Columns taken together when the source is strided: the cache lines that they touch serve the next rows too. */
enum { STRIP = 256 };
enum { SHORT_ROW_BYTES = 512, MANY = 16 };

static inline __attribute__((always_inline)) void copy_strided(const td_block *block, size_t size) {
    ptrdiff_t to_step = block->step[0], from_step = block->step[1];
    for (size_t first = 0; first < block->columns; first += STRIP) {
        ptrdiff_t end = (ptrdiff_t)TD_MIN(first + STRIP, block->columns);
        for (size_t row = 0; row < block->rows; row++) {
            char *to = td_block_row(block, 0, row);
            const char *from = td_block_row(block, 1, row);
            for (ptrdiff_t i = (ptrdiff_t)first; i < end; i++) memcpy(to + i * to_step, from + i * from_step, size);
        }
    }
}

static void copy_elements(const td_block *block, size_t size) {
    switch (size) {
    case 1:
        copy_strided(block, 1);
        break;
    case 2:
        copy_strided(block, 2);
        break;
    case 4:
        copy_strided(block, 4);
        break;
    case 8:
        copy_strided(block, 8);
        break;
    default:
        copy_strided(block, size);
    }
}

static void copy_runs(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride, size_t rows,
                      size_t bytes) {
    const ptrdiff_t word = sizeof(float);
    bool in_words = ((uintptr_t)to | (uintptr_t)from | (size_t)to_stride | (size_t)from_stride | bytes) % word == 0;
    if (rows > 1 && in_words && bytes > sizeof(double) && bytes <= SHORT_ROW_BYTES) {
        td_kernels_get()->movement->copy_rows((float *)to, to_stride / word, (const float *)from, from_stride / word,
                                              rows, bytes / word);
        return;
    }
    for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++)
        td_copy_bytes(to + row * to_stride, from + row * from_stride, bytes);
}

/* For a block whose destination is dense along a row, and whose source is dense down a column. False if no kernel
 * suits it. */
static bool copy_turned(const td_block *block, size_t size) {
    const td_movement_kernels *kernels = td_kernels_get()->movement;
    const td_regroupings *regroupings = size == 1 ? &kernels->of_bytes : &kernels->of_floats;
    if ((size != 1 && size != sizeof(float)) || block->step[1] < 0 || block->row_stride[0] < 0) return false;
    size_t rows = block->rows, columns = block->columns;
    size_t to_stride = (size_t)block->row_stride[0] / size, from_stride = (size_t)block->step[1] / size;
    if (columns <= TD_MOST_WAYS && to_stride == columns && rows >= MANY)
        regroupings->to_groups[columns](block->data[0], block->data[1], from_stride, rows);
    else if (rows <= TD_MOST_WAYS && from_stride == rows && columns >= MANY)
        regroupings->to_planes[rows](block->data[0], block->data[1], to_stride, columns);
    else if (size == sizeof(float) && from_stride && TD_MIN(rows, columns) >= 4)
        kernels->transpose((float *)block->data[0], to_stride, (const float *)block->data[1], from_stride, rows,
                           columns);
    else
        return false;
    return true;
}

void td_copy_block(const td_block *block, size_t size) {
    bool dense = block->step[0] == (ptrdiff_t)size;
    bool turned = dense && block->row_stride[1] == (ptrdiff_t)size && TD_MIN(block->rows, block->columns) > 1;
    if (dense && block->step[1] == (ptrdiff_t)size) {
        copy_runs(block->data[0], block->row_stride[0], block->data[1], block->row_stride[1], block->rows,
                  block->columns * size);
    } else if (dense && block->step[1] == 0 && block->columns >= MANY) {
        for (size_t row = 0; row < block->rows; row++)
            td_fill(td_block_row(block, 0, row), td_block_row(block, 1, row), size, block->columns);
    } else if (!turned || !copy_turned(block, size)) {
        copy_elements(block, size);
    }
}

static bool copy_block(const void *size, const td_block *block) {
    td_copy_block(block, *(const size_t *)size);
    return true;
}

void td_copy_walk(const td_walk *walk, td_team *team, void *to, const void *from, size_t size) {
    td_walk_run(walk, team, &(td_block){.data = {to, (char *)from}}, copy_block, &size);
}

void td_copy_describe(td_walk *walk, const td_shape *shape, const ptrdiff_t *to_strides,
                      const ptrdiff_t *from_strides) {
    td_walk_start(walk);
    for (int axis = shape->rank - 1; axis >= 0; axis--)
        td_walk_add(walk, (td_walk_axis){(size_t)shape->dims[axis], {to_strides[axis], from_strides[axis]}});
    /* With the source's densest axis as the rows, a block reads whole cache lines as well as writing them. */
    for (int axis = 2; axis < walk->rank; axis++) {
        ptrdiff_t stride = walk->axes[axis].stride[1];
        if (stride <= 0 || stride >= walk->axes[0].stride[1] || stride >= walk->axes[1].stride[1]) continue;
        td_walk_axis rows = walk->axes[1];
        walk->axes[1] = walk->axes[axis];
        walk->axes[axis] = rows;
    }
}

void td_copy_rows(td_team *team, void *to, size_t to_stride, const void *from, size_t from_stride, size_t rows,
                  size_t bytes) {
    if (bytes == 0) return;
    if (to_stride == bytes && from_stride == bytes) bytes *= rows, rows = 1;
    /* Counted in bytes, a copy needs to be four times as long before sharing it pays. */
    if (rows * bytes < 4 * (size_t)TD_WALK_SHARED) {
        copy_runs(to, (ptrdiff_t)to_stride, from, (ptrdiff_t)from_stride, rows, bytes);
        return;
    }
    td_walk walk;
    td_walk_start(&walk);
    td_walk_add(&walk, (td_walk_axis){bytes, {1, 1}});
    td_walk_add(&walk, (td_walk_axis){rows, {(ptrdiff_t)to_stride, (ptrdiff_t)from_stride}});
    td_copy_walk(&walk, team, to, from, 1);
}

void td_fill(void *to, const void *element, size_t size, size_t count) {
    static const char zeros[sizeof(td_slice)];
    if (count == 0) return;
    if (!element || memcmp(element, zeros, size) == 0) {
        memset(to, 0, size * count);
    } else if (size == sizeof(float)) {
        td_kernels_get()->movement->fill(to, element, count);
    } else {
        memcpy(to, element, size);
        for (size_t done = 1; done < count; done *= 2)
            memcpy((char *)to + done * size, to, TD_MIN(done, count - done) * size);
    }
}
