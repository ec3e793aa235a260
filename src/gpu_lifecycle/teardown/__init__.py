"""The one place that decides whether something may be deleted, and the only code that deletes or strips.

A destroy, a dropped add-on, `repair` and `reset` all come through here. `inventory`, `liveness` and `assessment` read
the cluster. `safety` turns what they found into findings or a permit. `delete` and `finalizers` act on a permit and on
nothing else. The other modules are the steps of a teardown, whose sequence is the table in `order`.
"""
