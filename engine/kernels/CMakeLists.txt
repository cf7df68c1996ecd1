# Sources in this folder are compiled once; those in isa/ once per instruction set.
file(GLOB common_sources CONFIGURE_DEPENDS *.c)
file(GLOB isa_sources CONFIGURE_DEPENDS isa/*.c)
target_sources(tensord_engine PRIVATE ${common_sources})

function(add_instruction_set name lanes)
  add_library(kernels_${name} OBJECT ${isa_sources})
  target_link_libraries(kernels_${name} PRIVATE tensord_options)
  target_compile_definitions(kernels_${name} PRIVATE TD_ISA=${name} TD_LANES=${lanes})
  # Strict C17 would not fuse a * b + c. Line tables are all the debug information that unrolled code can use.
  target_compile_options(kernels_${name} PRIVATE -ffp-contract=fast -fno-math-errno -g1 ${ARGN})
  if(TD_SANITIZE MATCHES address)
    # Tracking the scope of each vector would keep them all out of registers.
    target_compile_options(kernels_${name} PRIVATE -fno-sanitize-address-use-after-scope)
  endif()
  # Clang takes minutes over unrolled code under sanitizers, and fuzzing runs only tiny models.
  set_source_files_properties(${isa_sources} PROPERTIES COMPILE_OPTIONS $<$<BOOL:${TD_FUZZ}>:-O0>)
  target_sources(tensord_engine PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

add_instruction_set(baseline 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 8 -march=x86-64-v3)
  add_instruction_set(avx512 16 -march=x86-64-v4)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # GCC's first scheduling pass hoists loads until the tiles run out of registers.
  add_instruction_set(neon 4 $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()

# Only the headers: blas.h says why the library is loaded on first use.
pkg_check_modules(OPENBLAS REQUIRED openblas)
target_include_directories(tensord_engine SYSTEM PRIVATE ${OPENBLAS_INCLUDE_DIRS})
target_link_libraries(tensord_engine PUBLIC ${CMAKE_DL_LIBS})
