# Needs Python 3.11 or later, make and a C++ compiler. Everything else goes into .venv and .tools.
PYTHON ?= python3
BIN := .venv/bin
UV := .tools/bin/uv
NATIVE_SOURCES := CMakeLists.txt $(shell find jax_kernels/native -name '*.cc' -o -name '*.h' -o -name CMakeLists.txt)
export TF_CPP_MIN_LOG_LEVEL ?= 3

.PHONY: setup demo test lint bench accelerator accelerator-compile sanitize fuzz lock record-text clean

setup: .venv/.installed

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

.venv/.dependencies: requirements.lock | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock
	touch $@

.venv/.installed: .venv/.dependencies pyproject.toml $(NATIVE_SOURCES)
	$(UV) pip install --quiet --python $(BIN)/python --no-deps --reinstall --editable .
	touch $@

demo: setup
	rm -rf build/demo
	$(BIN)/python examples/recommender.py build/demo
	$(BIN)/sparsejit convert build/demo/model -o build/demo/model.sjit
	$(BIN)/sparsejit run build/demo/model.sjit build/demo/request.json
	$(BIN)/sparsejit check build/demo/model --inputs build/demo/request.json

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

# MODELS=DIR adds the recorded models in that folder. PART, ONLY, BATCHES and MEASURE narrow the run.
bench: setup
	$(BIN)/python -m benchmarks $(addprefix --models ,$(MODELS)) $(addprefix --part ,$(PART)) \
		$(addprefix --only ,$(ONLY)) $(addprefix --measure ,$(MEASURE)) \
		$(addprefix --batches ,$(BATCHES))

# Seeded mutations of sample files, across every parser, under a cap on memory and time.
# Then each native step against its evaluator, on random and damaged operands.
fuzz: setup
	$(BIN)/python -m tests.robustness.mutations --count 10000 --seed 0
	PLAN_CASES=3000 $(BIN)/pytest -q tests/plans/test_steps.py

# On an accelerator host, with no TensorFlow: EXTRA is cuda or tpu, and MODELS a folder of recordings.
accelerator:
	$(PYTHON) -m venv build/accelerator
	build/accelerator/bin/pip install --quiet ".$(if $(EXTRA),[$(EXTRA)])"
	build/accelerator/bin/sparsejit conformance --only models --models $(MODELS) $(if $(EXTRA),--device $(subst cuda,gpu,$(EXTRA)))
	cp -r benchmarks build/accelerator
	mkdir -p build/accelerator/build build/workloads
	ln -sfn ../../workloads build/accelerator/build/workloads
	cd build/accelerator && for part in kernels models; do \
		bin/python -m benchmarks --part $$part --models $(abspath $(MODELS)) || exit; done

# Compile for an H100 and a TPU v5e, with neither present. Needs Linux; the compilers go into
# build/compilers. MODELS are folders of recordings. TARGETS, PART and ONLY narrow the run.
accelerator-compile: setup
	$(BIN)/python -m tests.accelerators --uv $(UV) $(addprefix --models ,$(MODELS)) \
		$(addprefix --target ,$(TARGETS)) $(addprefix --part ,$(PART)) \
		$(foreach pattern,$(ONLY),--only '$(pattern)') $(addprefix --dump ,$(DUMP))

# The native code's tests, under AddressSanitizer and UBSan. Needs GCC, CMake and Linux.
sanitize: setup
	cmake -S . -B build/sanitize -DSPARSEJIT_SANITIZE=ON -DCMAKE_BUILD_TYPE=RelWithDebInfo -DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python
	cmake --build build/sanitize -j 2
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc \
	$(BIN)/pytest -q --capture=sys --native-build build/sanitize tests/kernels tests/plans tests/text/test_recorded.py tests/runtime/test_packing.py

# The answers of the `text` suite. Each tensorflow-text brings the TensorFlow that it needs. Of the
# newer one, only the cases that depend on its ICU are kept.
record-text: build/text-2.15.0/.installed build/text-2.22.0/.installed
	build/text-2.15.0/bin/python conformance/suites/text/recorder.py
	build/text-2.22.0/bin/python conformance/suites/text/recorder.py --match 'UTF8|ScriptTokenizeWith'

build/text-%/.installed: | $(UV)
	$(UV) venv --quiet --allow-existing --python 3.11 $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python 'setuptools<80' tensorflow-text==$*
	touch $@

lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra conformance --extra beam --extra serve --group dev pyproject.toml -o requirements.lock

clean:
	rm -rf .venv .tools build dist
