file(GLOB sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(_text NOMINSIZE ${sources})
install(TARGETS _text LIBRARY DESTINATION jax_kernels/native COMPONENT text)
target_link_libraries(_text PRIVATE Python::NumPy)
