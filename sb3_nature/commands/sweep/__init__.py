"""`sb3-nature sweep`. `plan` makes the cells, `cluster` hands them to Dask, and `cell` runs one."""
