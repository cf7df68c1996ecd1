#include "engine/base/protobuf.h"

#include <criterion/criterion.h>

#define BYTES(text) ((td_slice){(text), sizeof(text) - 1})

Test(protobuf, repeated_numbers_may_be_packed_or_not) {
    td_slice message = BYTES("\x20\x07"
                             "\x22\x03\x96\x01\x02"
                             "\x20\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x01");
    int64_t numbers[4], *next = numbers;
    bool broken = false;
    cr_assert_eq(td_proto_count_numbers(message, 4, TD_WIRE_VARINT, &broken), 4);
    TD_PROTO_EACH(field, message, &broken) {
        TD_PROTO_EACH_NUMBER(item, &field, TD_WIRE_VARINT) { *next++ = td_proto_int(&item); }
    }
    cr_expect_not(broken);
    cr_expect_arr_eq(numbers, ((int64_t[]){7, 150, 2, -1}), sizeof numbers);
}

Test(protobuf, a_cut_inside_a_field_is_noticed) {
    td_slice message = BYTES("\x12\x05hello");
    for (size_t size = 1; size <= message.size; size++) {
        bool broken = false;
        td_slice found = td_proto_find_bytes((td_slice){message.data, size}, 2, &broken);
        cr_expect_eq(broken, size < message.size);
        cr_expect_eq(td_slice_is(found, "hello"), !broken);
    }
}

Test(protobuf, a_wrong_wire_type_is_noticed) {
    bool broken = false;
    cr_expect_eq(td_proto_find_int(BYTES("\x12\x01x"), 2, &broken), 0);
    cr_expect(broken);
}
