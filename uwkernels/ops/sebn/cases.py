from uwkernels.ops.case import Case, eighths
from uwkernels.ops.neuron.rule import Rule
from uwkernels.ops.sebn.functional import sebn, sebn_and_fire

CASES = {
    "sebn": Case(lambda x: sebn(x, None, None, eighths(x, 4, 128), eighths(x, 4, 128), True)),
    "sebn with a neuron": Case(
        lambda x: sebn_and_fire(x, None, None, None, None, True, 0.1, 1e-5, 1, Rule(), x)
    ),
}
