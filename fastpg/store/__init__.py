"""Parts, merging and reading: plain columns in and out. The only package that imports h5py."""
