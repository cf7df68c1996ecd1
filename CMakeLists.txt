cmake_minimum_required(VERSION 3.18)
project(tensord VERSION 0.1.0 LANGUAGES C)

option(TD_WERROR "Treat warnings as errors" OFF)
option(TD_TESTS "Build the unit tests (needs Criterion)" OFF)
option(TD_FUZZ "Build the fuzz targets (needs Clang)" OFF)
set(TD_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Assertions stay on: they guard against wrong answers and sit outside the hot loops.
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(ENGINE_LIBS REQUIRED IMPORTED_TARGET libuv libcjson libxxhash libpcre2-8 sqlite3 libpq)

add_library(tensord_options INTERFACE)
target_include_directories(tensord_options INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(tensord_options INTERFACE _GNU_SOURCE TD_VERSION="${PROJECT_VERSION}")
# -fwrapv: integer tensors wrap on overflow, as they do in every other runtime.
target_compile_options(tensord_options INTERFACE
  -Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes -Wno-missing-field-initializers
  -fwrapv -fno-math-errno $<$<BOOL:${TD_WERROR}>:-Werror>)
if(TD_SANITIZE)
  # Checks as calls, with no way back from a failure, compile in half the time.
  target_compile_options(tensord_options INTERFACE
    -O1 -g1 -fsanitize=${TD_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer
    $<$<C_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  target_link_options(tensord_options INTERFACE -fsanitize=${TD_SANITIZE})
endif()
# Kernels get no coverage: their branches are on sizes, and tracing them would slow every run that a target makes.
if(TD_FUZZ)
  target_compile_options(tensord_options INTERFACE
    $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,STATIC_LIBRARY>:-fsanitize=fuzzer-no-link>)
endif()

file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS engine/*.c)
list(FILTER engine_sources EXCLUDE REGEX "/engine/kernels/")
include(cmake/op_families.cmake)
add_library(tensord_engine STATIC ${engine_sources})
target_link_libraries(tensord_engine PUBLIC tensord_options PkgConfig::ENGINE_LIBS Threads::Threads m)
add_subdirectory(engine/kernels)

file(GLOB_RECURSE api_sources CONFIGURE_DEPENDS api/*.c)
pkg_check_modules(API_LIBS REQUIRED IMPORTED_TARGET libssl libcrypto zlib)
include(cmake/assets.cmake)
add_library(tensord_api STATIC ${api_sources})
target_link_libraries(tensord_api PUBLIC tensord_engine PkgConfig::API_LIBS)

include(cmake/llhttp.cmake)
file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS server/*.c)
list(REMOVE_ITEM server_sources ${PROJECT_SOURCE_DIR}/server/main.c)
add_library(tensord_server STATIC ${server_sources})
target_link_libraries(tensord_server PUBLIC tensord_api tensord_llhttp)
add_executable(tensord server/main.c)
target_link_libraries(tensord PRIVATE tensord_server)
include(cmake/package.cmake)

if(TD_TESTS)
  pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/engine/*.c tests/api/*.c tests/server/*.c tests/support/*.c)
  add_executable(unit_tests ${test_sources})
  target_compile_definitions(unit_tests PRIVATE TD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(unit_tests PRIVATE tensord_server PkgConfig::CRITERION)
  # For tests/server/allocation_test.c.
  target_link_options(unit_tests PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=reallocarray,--wrap=aligned_alloc,--wrap=strdup)
  set_source_files_properties(tests/server/allocation_test.c PROPERTIES
    COMPILE_DEFINITIONS TD_EXAMPLES="${PROJECT_SOURCE_DIR}/examples")

  # Never built. It tells clang-tidy how to read the sources that other builds compile.
  file(GLOB other_sources CONFIGURE_DEPENDS tests/cross/*.c tests/e2e/state/*.c tests/fuzz/*.c)
  add_library(linted_only OBJECT EXCLUDE_FROM_ALL ${other_sources})
  target_include_directories(linted_only PRIVATE tests/cross)
  target_compile_definitions(linted_only PRIVATE TD_ISA=baseline TD_LANES=4)
  target_link_libraries(linted_only PRIVATE tensord_server)
endif()

if(TD_FUZZ)
  file(GLOB fuzz_sources CONFIGURE_DEPENDS tests/fuzz/*.c)
  add_executable(fuzz ${fuzz_sources} tests/support/local.c)
  target_link_libraries(fuzz PRIVATE tensord_server -fsanitize=fuzzer)
endif()
