"""The call-centre desks of `tasks.py`. Their records and tasks are model-written."""
