"""Runs a model inside this process, with llama.cpp."""
