# Builds and runs the kernel tests for one instruction set, with no library but libc. Called by run.sh.
ifeq ($(SET),neon)
CC = aarch64-linux-gnu-gcc
LANES = 4
EMULATOR = qemu-aarch64
else
LANES = 16
endif

# The runner stands in for the dispatcher.
SOURCES = $(filter-out %/kernels/kernels.c %/kernels/blas.c, $(wildcard $(ROOT)/engine/kernels/*.c \
	$(ROOT)/engine/kernels/isa/*.c $(ROOT)/engine/base/number_*.c \
	$(ROOT)/tests/engine/kernels/*.c)) $(ROOT)/tests/cross/runner.c
OBJECTS = $(SOURCES:$(ROOT)/%.c=%.o)
CFLAGS = -std=c17 -O1 -fexpensive-optimizations -fwrapv -ffp-contract=fast -fno-math-errno -Wno-psabi -MMD -MP \
	-D_GNU_SOURCE -DTD_ISA=$(SET) -DTD_LANES=$(LANES) -I$(ROOT) -I$(ROOT)/tests/cross

.PHONY: run
run: kernel_tests
	$(EMULATOR) ./kernel_tests

kernel_tests: $(OBJECTS)
	$(CC) -static -o $@ $^ -lm

$(OBJECTS): %.o: $(ROOT)/%.c
	mkdir -p $(@D)
	$(CC) $(CFLAGS) -c -o $@ $<

-include $(OBJECTS:.o=.d)
