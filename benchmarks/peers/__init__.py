"""The programs that fastpg is timed against. They import nothing from fastpg.

Each method is written once, on arrays of shape (S, A, ...). The trailing axis holds the runs, or
is absent where runs are mapped or taken one at a time. A form adds a library and a linear solver.
"""
