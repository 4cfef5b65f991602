"""Arithmetic only: lanes, exp and log, random numbers, softmax and policy evaluation."""
