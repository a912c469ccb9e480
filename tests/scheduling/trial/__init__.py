"""Random jobs, failures and requests under the controlled clock, judged by a model. For more seeds:

bin/test tests/scheduling/trial --seeds 0:500 -k seed
"""
