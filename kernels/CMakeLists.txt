add_library(doppio_kernels INTERFACE)
target_include_directories(doppio_kernels INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/..)
