"""Devices, data, feeds, queues, futures and the running of compiled programs."""
