"""The report that shows where a model is wrong.

A task's `Analyzer` watches a validation and gives an `Analysis`, from which `write_report` makes
`report.json` and `report.html`.
"""
