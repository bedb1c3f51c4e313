"""Records what a program runs, eager and compiled, as a run.

`recorder` starts and stops the record. A `tracker` sees each op and appends `events`, from which `assembly` builds
the graph: in this process or, if it is killed, in the one that `rescue` keeps beside it.
"""
