file(GLOB sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(_kernels NOMINSIZE ${sources})
install(TARGETS _kernels LIBRARY DESTINATION jax_kernels/native COMPONENT kernels)
target_include_directories(_kernels SYSTEM PRIVATE "${XLA_INCLUDE_DIR}")
