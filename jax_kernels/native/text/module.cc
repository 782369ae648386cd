#include <nanobind/nanobind.h>

NB_MODULE(_text, module) { (void)module; }
