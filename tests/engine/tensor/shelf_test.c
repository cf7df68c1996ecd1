#include "engine/tensor/shelf.h"

#include <criterion/criterion.h>

Test(shelf, tensors_keep_their_elements_and_their_memory_can_be_used_again) {
    for (int round = 0; round < 2; round++) {
        td_tensor tensors[3];
        const int64_t sizes[] = {5, 1000003, 4000037};
        td_error err;
        for (size_t k = 0; k < TD_COUNT_OF(tensors); k++) {
            cr_assert(td_tensor_new(&tensors[k], TD_INT32, &TD_SHAPE(sizes[k]), &err));
            for (int32_t i = 0; i < sizes[k]; i++) ((int32_t *)tensors[k].data)[i] = i + (int32_t)k + round;
        }
        td_tensors_shelve((const td_tensor *[]){&tensors[0], &tensors[1], &tensors[2]}, TD_COUNT_OF(tensors));
        size_t wrong = 0;
        for (size_t k = 0; k < TD_COUNT_OF(tensors); k++)
            for (int32_t i = 0; i < sizes[k]; i++) wrong += ((int32_t *)tensors[k].data)[i] != i + (int32_t)k + round;
        cr_expect_eq(wrong, 0);
        td_tensors_release(tensors, TD_COUNT_OF(tensors));
    }
}
