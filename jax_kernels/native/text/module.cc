// The hot string routines. Each has a twin of the same name and signature in jax_kernels/host.
#define TEXT_IMPORTS_NUMPY
#include "arrays.h"

NB_MODULE(_text, module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nanobind::python_error();
  // Loaded models commonly live until the interpreter exits.
  nanobind::set_leak_warnings(false);
  text::DefineCrosses(module);
  text::DefineHashing(module);
  text::DefineRecords(module);
  text::DefineStrings(module);
}
