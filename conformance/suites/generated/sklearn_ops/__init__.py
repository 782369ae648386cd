"""Random models of the ONNX ops that scikit-learn's converters write, with requests for each."""

from sparsejit.conformance.suites.generated.sklearn_ops import estimators, text
from sparsejit.conformance.suites.generated.sklearn_ops.samples import Recipe

RECIPES: dict[str, Recipe] = text.RECIPES | estimators.RECIPES
