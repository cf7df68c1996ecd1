# Defines tensord_llhttp from Debian 12's sources (node-llhttp), a system library, or a pinned release.
find_path(LLHTTP_SOURCES llhttp.c PATHS /usr/share/llhttp NO_DEFAULT_PATH)
find_path(LLHTTP_HEADERS llhttp.h PATHS /usr/share/include/llhttp)
find_library(LLHTTP_LIBRARY llhttp)

if(LLHTTP_LIBRARY AND LLHTTP_HEADERS AND NOT LLHTTP_SOURCES)
  add_library(tensord_llhttp INTERFACE)
  target_link_libraries(tensord_llhttp INTERFACE ${LLHTTP_LIBRARY})
  target_include_directories(tensord_llhttp SYSTEM INTERFACE ${LLHTTP_HEADERS})
  return()
endif()

if(NOT LLHTTP_SOURCES)
  include(FetchContent)
  FetchContent_Declare(llhttp GIT_REPOSITORY https://github.com/nodejs/llhttp.git GIT_TAG release/v9.2.1
                       GIT_SHALLOW ON SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(llhttp)
  set(LLHTTP_SOURCES ${llhttp_SOURCE_DIR}/src)
  set(LLHTTP_HEADERS ${llhttp_SOURCE_DIR}/include)
endif()
add_library(tensord_llhttp STATIC ${LLHTTP_SOURCES}/llhttp.c ${LLHTTP_SOURCES}/api.c ${LLHTTP_SOURCES}/http.c)
target_include_directories(tensord_llhttp SYSTEM PUBLIC ${LLHTTP_HEADERS})
# llhttp 8 accepts broken framing unless it is built strict.
target_compile_definitions(tensord_llhttp PUBLIC LLHTTP_STRICT_MODE=1)
target_compile_options(tensord_llhttp PRIVATE $<$<BOOL:${TD_FUZZ}>:-fsanitize=fuzzer-no-link>)
